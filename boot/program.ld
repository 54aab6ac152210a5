/* The kernel and every component: position-independent, in three sections on pages of their own.
   See boot/bundle/src/program.rs. */
ENTRY(_start)

PHDRS {
    code PT_LOAD FLAGS(5);
    constants PT_LOAD FLAGS(4);
    data PT_LOAD FLAGS(6);
    linking PT_LOAD FLAGS(0);
}

SECTIONS {
    .text 0 : { *(.text .text.*) } :code
    .rodata ALIGN(4096) : { *(.rodata .rodata.* .data.rel.ro .data.rel.ro.* .got .got.*) } :constants
    .data ALIGN(4096) : { *(.data .data.*) } :data
    .bss : { *(.bss .bss.* COMMON) } :data

    /* Only the template's builder reads these. */
    .rela.dyn ALIGN(4096) : { *(.rela.dyn) } :linking
    .dynamic : { *(.dynamic) } :linking
    .dynsym : { *(.dynsym) } :linking
    .dynstr : { *(.dynstr) } :linking
    .hash : { *(.hash) } :linking
    .gnu.hash : { *(.gnu.hash) } :linking

    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .gcc_except_table* .note.* .comment) }
}
