// The context switch for aarch64. x86_64_sysv.s explains the scheme.
//
//    A suspended stack           Its `Registers`            A stack that has not started
//
//   +------------------+        +-------------+            +------------------+  high addresses
//   | frames           |        |  0  sp      |            | the closure      |
//   | spilled values   |        |  8  ip      |            +------------------+  <- sp, 16-byte aligned
//   +------------------+ <- sp  | 16  x29     |            |                  |     ip  = the entry below
//   |                  |        | 24  x19     |            |                  |     x19 = the Rust function
//   +------------------+        +-------------+            +------------------+     x29 = 0
//   | guard            |                                   | guard            |
//   +------------------+                                   +------------------+  low addresses
//
// x29 and x19 are the two registers that cannot be named as clobbers. Both labels are reached by an indirect jump,
// so each starts with `bti j`, spelt as a hint for assemblers and cores that lack branch protection.

.if {entry}

    .cfi_startproc
    .cfi_undefined x30
    hint #36
    mov x0, sp
    blr x19
    brk #1
    .cfi_endproc

.else

    // x0: where to save this stack's registers. x1: the registers to load. x4: a word for the other stack.
    mov x2, sp
    adr x3, 2f
    stp x2, x3, [x0]
    stp x29, x19, [x0, #16]
    ldp x2, x3, [x1]
.if {has_tables}
    .cfi_remember_state
    .cfi_def_cfa sp, 0
    .cfi_undefined x30
.endif
    ldp x29, x19, [x1, #16]
    mov sp, x2
    br x3
.if {has_tables}
    .cfi_restore_state
.endif
2:
    hint #36

.endif
