/*
 * fiber_context_jump(void **from, void *to) pushes the callee-saved registers, stores the stack
 * pointer in *from and pops the same registers from `to`. It ends in a return, not a jump, which
 * keeps the processor's return predictor in step. The layout is `struct first_frame` in context.c.
 *
 * fiber_context_boot is where a new stack first returns to. Unwinders stop at it.
 */
#define FUNCTION(name) .globl name; .hidden name; .type name, %function; .p2align 4; name:

    .text

#if defined(__x86_64__)

FUNCTION(fiber_context_jump)
    pushq %rbp
    pushq %rbx
    pushq %r15
    pushq %r14
    pushq %r13
    pushq %r12
    movq %rsp, (%rdi)
    movq %rsi, %rsp
    popq %r12
    popq %r13
    popq %r14
    popq %r15
    popq %rbx
    popq %rbp
    ret
    .size fiber_context_jump, . - fiber_context_jump

FUNCTION(fiber_context_boot)
    .cfi_startproc
    .cfi_undefined rip
    movq %r12, %rdi
    callq *%r13
    ud2
    .cfi_endproc
    .size fiber_context_boot, . - fiber_context_boot

#elif defined(__aarch64__)

FUNCTION(fiber_context_jump)
    stp x19, x20, [sp, #-160]!
    stp x21, x22, [sp, #16]
    stp x23, x24, [sp, #32]
    stp x25, x26, [sp, #48]
    stp x27, x28, [sp, #64]
    stp x29, x30, [sp, #80]
    stp d8, d9, [sp, #96]
    stp d10, d11, [sp, #112]
    stp d12, d13, [sp, #128]
    stp d14, d15, [sp, #144]
    mov x2, sp
    str x2, [x0]
    mov sp, x1
    ldp x21, x22, [sp, #16]
    ldp x23, x24, [sp, #32]
    ldp x25, x26, [sp, #48]
    ldp x27, x28, [sp, #64]
    ldp x29, x30, [sp, #80]
    ldp d8, d9, [sp, #96]
    ldp d10, d11, [sp, #112]
    ldp d12, d13, [sp, #128]
    ldp d14, d15, [sp, #144]
    ldp x19, x20, [sp], #160
    ret
    .size fiber_context_jump, . - fiber_context_jump

FUNCTION(fiber_context_boot)
    .cfi_startproc
    .cfi_undefined x30
    mov x0, x19
    blr x20
    brk #0
    .cfi_endproc
    .size fiber_context_boot, . - fiber_context_boot

#endif

    .section .note.GNU-stack, "", %progbits
