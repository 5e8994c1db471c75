// The context switch for x86_64, System V ABI. The other ports differ from this one only where they say so.
//
//    A suspended stack           Its `Registers`            A stack that has not started
//
//   +------------------+        +-------------+            +------------------+  high addresses
//   | frames           |        |  0  sp      |            | the closure      |
//   | spilled values   |        |  8  ip      |            +------------------+  <- sp, 16-byte aligned
//   +------------------+ <- sp  | 16  rbp     |            |                  |     ip  = the entry below
//   |                  |        | 24  rbx     |            |                  |     rbx = the Rust function
//   +------------------+        +-------------+            +------------------+     rbp = 0
//   | guard            |                                   | guard            |
//   +------------------+                                   +------------------+  low addresses
//
// The switch is inlined and declares every other register clobbered, so the compiler spills only what is live.
// rbp and rbx cannot be named as clobbers, so they are saved here. There is no call and no return, which leaves the
// processor's return predictor in step. MXCSR and the x87 control word are not saved.
//
// A profiler may unwind from any instruction. Once the first register has been loaded, the unwind table of the
// surrounding function no longer describes the stack, so from there to the jump the table says that the trace ends.
// It also puts the frame at the stack pointer, since some unwinders read the saved registers before they look at the
// return address. All this costs no instruction. The assembler refuses it in a function that has no table.

.if {entry}

    // The first code on a new stack. An undefined return address and a zero rbp end both kinds of backtrace.
    .cfi_startproc
    .cfi_undefined rip
    mov rdi, rsp
    call rbx
    ud2
    .cfi_endproc

.else

    // rdi: where to save this stack's registers. rsi: the registers to load. rdx: a word for the other stack.
    lea rax, [rip + 2f]
    mov [rdi], rsp
    mov [rdi + 8], rax
    mov [rdi + 16], rbp
    mov [rdi + 24], rbx
.if {has_tables}
    .cfi_remember_state
    .cfi_def_cfa rsp, 0
    .cfi_undefined rip
.endif
    mov rbx, [rsi + 24]
    mov rbp, [rsi + 16]
    mov rsp, [rsi]
    jmp qword ptr [rsi + 8]
.if {has_tables}
    .cfi_restore_state
.endif
2:

.endif
