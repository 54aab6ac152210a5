// Both take the target in rdi and the length in rdx, and give the target back. A short run is done
// as its start and its end, which may overlap, and all of it is read before any is written.
.text
.globl bulkhead_memmove, bulkhead_memset

.p2align 4
bulkhead_memmove:
    mov rax, rdi
    cmp rdx, 16
    jb .Lmove_below_16
    movups xmm0, [rsi]
    movups xmm3, [rsi + rdx - 16]
    cmp rdx, 32
    jbe .Lmove_ends
    movups xmm1, [rsi + 16]
    movups xmm2, [rsi + rdx - 32]
    cmp rdx, 64
    jbe .Lmove_wide_ends

    // The middle goes 32 bytes at a time, downwards if the target starts within the source.
    mov rcx, rdi
    sub rcx, rsi
    cmp rcx, rdx
    jb .Lmove_downwards
    mov ecx, 32
    lea r8, [rdx - 32]
.Lmove_up:
    movups xmm4, [rsi + rcx]
    movups xmm5, [rsi + rcx + 16]
    movups [rdi + rcx], xmm4
    movups [rdi + rcx + 16], xmm5
    add rcx, 32
    cmp rcx, r8
    jb .Lmove_up
.Lmove_wide_ends:
    movups [rdi + 16], xmm1
    movups [rdi + rdx - 32], xmm2
.Lmove_ends:
    movups [rdi], xmm0
    movups [rdi + rdx - 16], xmm3
    ret

.Lmove_downwards:
    lea rcx, [rdx - 32]
.Lmove_down:
    movups xmm4, [rsi + rcx - 16]
    movups xmm5, [rsi + rcx - 32]
    movups [rdi + rcx - 16], xmm4
    movups [rdi + rcx - 32], xmm5
    sub rcx, 32
    cmp rcx, 32
    ja .Lmove_down
    jmp .Lmove_wide_ends

.Lmove_below_16:
    cmp edx, 8
    jb .Lmove_below_8
    mov rcx, [rsi]
    mov rsi, [rsi + rdx - 8]
    mov [rdi], rcx
    mov [rdi + rdx - 8], rsi
    ret
.Lmove_below_8:
    cmp edx, 4
    jb .Lmove_below_4
    mov ecx, [rsi]
    mov esi, [rsi + rdx - 4]
    mov [rdi], ecx
    mov [rdi + rdx - 4], esi
    ret
.Lmove_below_4:
    test edx, edx
    jz .Lmoved
    mov r8d, edx
    shr r8d, 1
    movzx ecx, byte ptr [rsi]
    movzx r9d, byte ptr [rsi + r8]
    movzx esi, byte ptr [rsi + rdx - 1]
    mov [rdi], cl
    mov [rdi + r8], r9b
    mov [rdi + rdx - 1], sil
.Lmoved:
    ret

.p2align 4
bulkhead_memset:
    mov rax, rdi
    movzx esi, sil
    movabs rcx, 0x0101010101010101
    imul rsi, rcx
    cmp rdx, 16
    jb .Lset_below_16
    movq xmm0, rsi
    punpcklqdq xmm0, xmm0
    movups [rdi], xmm0
    movups [rdi + rdx - 16], xmm0
    cmp rdx, 32
    jbe .Lset
    lea rcx, [rdi + rdx - 32]
.Lset_on:
    movups [rdi], xmm0
    movups [rdi + 16], xmm0
    add rdi, 32
    cmp rdi, rcx
    jb .Lset_on
    movups [rcx], xmm0
    ret
.Lset_below_16:
    cmp edx, 8
    jb .Lset_below_8
    mov [rdi], rsi
    mov [rdi + rdx - 8], rsi
    ret
.Lset_below_8:
    sub edx, 1
    jb .Lset
    mov [rdi + rdx], sil
    jmp .Lset_below_8
.Lset:
    ret
