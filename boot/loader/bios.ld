/* The boot sector, which the BIOS loads, and the loader, which the boot sector loads. In the flat
   file the one follows the other. */
ENTRY(boot_sector)

SECTIONS {
    .boot 0x7c00 : AT(0) {
        KEEP(*(.boot))
        . = ABSOLUTE(0x7c00 + 2048);
    }
    .loader 0x100000 : AT(2048) {
        *(.text .text.* .rodata .rodata.* .data .data.* .got .got.*)
    }
    .bss (NOLOAD) : ALIGN(16) {
        bss_start = .;
        *(.bss .bss.*)
        . = ALIGN(16) + 256K;
        stack_top = .;
    }
    ASSERT(stack_top <= 0x200000, "the loader runs into the bundle")

    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .comment) }
}
