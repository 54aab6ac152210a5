// x0 and x1 are the plan, or x0 is zero on a further core. x2 is the stack, and x3 the serial port.
.globl _start
_start:
    mov sp, x2
    msr tpidr_el1, x2                   // the emergency stack, until the core has its own
    adrp x4, vectors
    add x4, x4, :lo12:vectors
    msr vbar_el1, x4
    isb
    cbz x0, 1f
    adrp x4, {serial_port}
    str x3, [x4, :lo12:{serial_port}]
    b {first_core}
1:  b {further_core}

// Moves the registers that follow the first two to or from the frame in x0.
.macro others instruction
    \instruction x2, x3, [x0, #16]
    \instruction x4, x5, [x0, #32]
    \instruction x6, x7, [x0, #48]
    \instruction x8, x9, [x0, #64]
    \instruction x10, x11, [x0, #80]
    \instruction x12, x13, [x0, #96]
    \instruction x14, x15, [x0, #112]
    \instruction x16, x17, [x0, #128]
    \instruction x18, x19, [x0, #144]
    \instruction x20, x21, [x0, #160]
    \instruction x22, x23, [x0, #176]
    \instruction x24, x25, [x0, #192]
    \instruction x26, x27, [x0, #208]
    \instruction x28, x29, [x0, #224]
.endm

// Moves the registers that a function keeps to or from the kernel's stack.
.macro kept instruction
    \instruction x19, x20, [sp, #16]
    \instruction x21, x22, [sp, #32]
    \instruction x23, x24, [sp, #48]
    \instruction x25, x26, [sp, #64]
    \instruction x27, x28, [sp, #80]
    \instruction x29, x30, [sp, #96]
.endm

.globl run_task
run_task:
    str x0, [sp, #-112]!
    kept stp
    ldp x30, x1, [x0, #240]
    ldp x2, x3, [x0, #256]
    msr sp_el0, x1
    msr elr_el1, x2
    msr spsr_el1, x3
    others ldp
    ldp x0, x1, [x0]
    eret
    dsb nsh                             // against speculation past the return
    isb

// x1 is the vector. The task's x0 and x1 are on the stack, below what `run_task` left there.
task_stopped:
    ldr x0, [sp, #16]
    others stp
    ldp x2, x3, [sp], #16
    stp x2, x3, [x0]
    mrs x2, sp_el0
    stp x30, x2, [x0, #240]
    mrs x2, elr_el1
    mrs x3, spsr_el1
    stp x2, x3, [x0, #256]
    mov x0, x1
    kept ldp
    add sp, sp, #112
    ret

.macro kernel_vectors count
    .rept \count
    .balign 128
    mrs x0, tpidr_el1
    mov sp, x0
    b {own_exception}
    .endr
.endm

.balign 2048
vectors:
    kernel_vectors 8
    .irp vector, 0, 1, 2, 3
    .balign 128
    stp x0, x1, [sp, #-16]!
    mov x1, #\vector
    b task_stopped
    .endr
    kernel_vectors 4                    // no task runs 32-bit code
