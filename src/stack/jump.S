/*
 * fiber_context_jump(void **from, void *to) pushes the callee-saved registers, stores the stack
 * pointer in *from and pops the same registers from `to`. It ends in a return, not a jump, which
 * keeps the processor's return predictor in step. The layout is `struct first_frame` in context.c.
 * Both stacks have that layout, so one description for unwinders holds throughout.
 *
 * fiber_context_parked is where a suspended stack stands, for gdb/fibers.py.
 * fiber_context_boot is where a new stack first returns to. Unwinders stop at it.
 */
#ifdef __APPLE__
.macro label name
    .globl _\name
    .private_extern _\name
_\name:
.endm
.macro end_function name
    .cfi_endproc
.endm
#else
.macro label name
    .globl \name
    .hidden \name
\name:
.endm
.macro end_function name
    .cfi_endproc
    .type \name, %function
    .size \name, . - \name
.endm
#endif

.macro inner_label name
#ifdef __APPLE__
    .alt_entry _\name
#endif
    label \name
.endm

.macro function name
    .p2align 4
    label \name
    .cfi_startproc
.endm

    .text

#if defined(__x86_64__)

.macro save register
    pushq \register
    .cfi_adjust_cfa_offset 8
    .cfi_rel_offset \register, 0
.endm
.macro restore register
    popq \register
    .cfi_adjust_cfa_offset -8
    .cfi_restore \register
.endm

function fiber_context_jump
    save %rbp
    save %rbx
    save %r15
    save %r14
    save %r13
    save %r12
    movq %rsp, (%rdi)
    movq %rsi, %rsp
inner_label fiber_context_parked
    restore %r12
    restore %r13
    restore %r14
    restore %r15
    restore %rbx
    restore %rbp
    ret
end_function fiber_context_jump

/* Unwinders look up the byte before a return address. */
function fiber_context_bottom
    .cfi_undefined %rip
    nop
inner_label fiber_context_boot
    movq %r12, %rdi
    callq *%r13
    ud2
end_function fiber_context_bottom

#elif defined(__aarch64__)

.macro save first, second, offset
    stp \first, \second, [sp, #\offset]
    .cfi_rel_offset \first, \offset
    .cfi_rel_offset \second, \offset + 8
.endm
.macro restore first, second, offset
    ldp \first, \second, [sp, #\offset]
    .cfi_restore \first
    .cfi_restore \second
.endm
.macro each_pair operation
    \operation x19, x20, 0
    \operation x21, x22, 16
    \operation x23, x24, 32
    \operation x25, x26, 48
    \operation x27, x28, 64
    \operation x29, x30, 80
    \operation d8, d9, 96
    \operation d10, d11, 112
    \operation d12, d13, 128
    \operation d14, d15, 144
.endm

function fiber_context_jump
    sub sp, sp, #160
    .cfi_def_cfa_offset 160
    each_pair save
    mov x2, sp
    str x2, [x0]
    mov sp, x1
inner_label fiber_context_parked
    each_pair restore
    add sp, sp, #160
    .cfi_def_cfa_offset 0
    ret
end_function fiber_context_jump

function fiber_context_bottom
    .cfi_undefined x30
    nop
inner_label fiber_context_boot
    mov x0, x19
    blr x20
    brk #0
end_function fiber_context_bottom

#endif

#ifdef __ELF__
    .section .note.GNU-stack, "", %progbits
#endif
