/* The boot sector, which the BIOS loads, and the loader, which the boot sector loads. On the CD,
   the one follows the other. */
ENTRY(boot_sector)

PHDRS {
    boot PT_LOAD;
    loader PT_LOAD;
}

SECTIONS {
    .boot 0x7c00 : {
        KEEP(*(.boot))
        . = ABSOLUTE(0x7c00 + 2048);
    } :boot
    .loader 0x100000 : {
        *(.text .text.* .rodata .rodata.* .data .data.* .got .got.*)
    } :loader
    .bss (NOLOAD) : ALIGN(16) {
        bss_start = .;
        *(.bss .bss.*)
        . = ALIGN(16) + 256K;
        stack_top = .;
    }
    ASSERT(stack_top <= 0x200000, "the loader runs into the bundle")

    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .comment) }
}
