# Aligned, so that it lies in one page.
.balign 16
.globl jump_to_kernel
jump_to_kernel:
    mov %rcx, %cr3
    jmp *%r8

# This is copied to the start of a low page, where a core wakes in real mode. It goes straight to
# long mode, and enters the kernel with no plan, which tells the kernel that it is a further core.
.balign 16
.code16
.globl trampoline_start
trampoline_start:
    jmp 1f
    .org trampoline_start + {root_field}
trampoline_root:
    .quad 0
    .org trampoline_start + {entry_field}
trampoline_entry:
    .quad 0
trampoline_segments:
    .quad 0
    .quad 0x00af9b000000ffff            # 64-bit code, already marked as accessed
trampoline_segments_pointer:
    .word 15
    .long 0
trampoline_far_pointer:
    .long 0
    .word 8

1:  cli
    mov %cs, %ax
    mov %ax, %ds
    movzwl %ax, %ebx
    shl $4, %ebx
    lea (trampoline_segments - trampoline_start)(%ebx), %eax
    mov %eax, (trampoline_segments_pointer - trampoline_start + 2)
    lea (2f - trampoline_start)(%ebx), %eax
    mov %eax, (trampoline_far_pointer - trampoline_start)
    lgdtl (trampoline_segments_pointer - trampoline_start)

    mov $0x20, %eax                     # CR4: PAE
    mov %eax, %cr4
    mov (trampoline_root - trampoline_start), %eax
    mov %eax, %cr3
    mov $0xc0000080, %ecx               # EFER: long mode and no-execute
    mov $0x900, %eax
    xor %edx, %edx
    wrmsr
    mov $0x80000011, %eax               # CR0: paging and protection, with the caches on
    mov %eax, %cr0
    ljmpl *(trampoline_far_pointer - trampoline_start)

.code64
2:  xor %edi, %edi
    jmp *trampoline_entry(%rip)
.globl trampoline_end
trampoline_end:
