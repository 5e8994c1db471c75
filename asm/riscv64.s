// The context switch for riscv64. x86_64_sysv.s explains the scheme.
//
//    A suspended stack           Its `Registers`            A stack that has not started
//
//   +------------------+        +-------------+            +------------------+  high addresses
//   | frames           |        |  0  sp      |            | the closure      |
//   | spilled values   |        |  8  ip      |            +------------------+  <- sp, 16-byte aligned
//   +------------------+ <- sp  | 16  s0      |            |                  |     ip = the entry below
//   |                  |        | 24  s1      |            |                  |     s1 = the Rust function
//   +------------------+        +-------------+            +------------------+     s0 = 0
//   | guard            |                                   | guard            |
//   +------------------+                                   +------------------+  low addresses
//
// s0 and s1 are the two registers that cannot be named as clobbers. The jump goes through t2, because the processor
// would take one through ra or t0 for a return, and one through t2 needs no landing pad.

.if {entry}

    .cfi_startproc
    .cfi_undefined ra
    mv a0, sp
    jalr s1
    unimp
    .cfi_endproc

.else

    // a0: where to save this stack's registers. a1: the registers to load. a2: a word for the other stack.
    lla t2, 2f
    sd sp, 0(a0)
    sd t2, 8(a0)
    sd s0, 16(a0)
    sd s1, 24(a0)
    ld t2, 8(a1)
.if {has_tables}
    .cfi_remember_state
    .cfi_def_cfa sp, 0
    .cfi_undefined ra
.endif
    ld s1, 24(a1)
    ld s0, 16(a1)
    ld sp, 0(a1)
    jr t2
.if {has_tables}
    .cfi_restore_state
.endif
2:

.endif
