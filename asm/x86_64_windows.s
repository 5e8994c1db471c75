// The context switch for x86_64 Windows. x86_64_sysv.s explains the scheme, and the registers are used as there.
//
// The system learns which stack is running from five fields of the thread's environment block (TEB), at gs. It needs
// them to grow the stack, and it refuses to unwind a frame that lies outside them, so they are switched too.
//
//    A stack                                         Its `Registers`
//
//   +------------------+ <- StackBase               +------------------------------------------+
//   | last StackLimit  |    the header              |  0  sp    8  ip    16  rbp    24  rbx    |
//   | the closure      |                            | 32  ExceptionList          gs:[0x00]     |
//   | frames           |    committed               | 40  StackBase              gs:[0x08]     |
//   +------------------+ <- StackLimit              | 48  StackLimit             gs:[0x10]     |
//   | PAGE_GUARD       |    a touch moves it down   | 56  DeallocationStack      gs:[0x1478]   |
//   +------------------+                            | 64  GuaranteedStackBytes   gs:[0x1748]   |
//   |                  |    reserved                | 72  zero                                 |
//   |                  |                            +------------------------------------------+
//   | guard            |    the overflow is raised, and reported, in here
//   +------------------+ <- DeallocationStack
//
// A stack stays committed when its fiber ends, so the last switch leaves StackLimit in the header for the next fiber.
//
// A profiler may unwind from any instruction, and here an unwind table cannot be amended for a part of a function. So
// the half of the switch that loads the other stack is a function of its own, whose table ends the trace.

.if {entry}

    // The first code on a new stack. Its return address is a zero that is there already, which ends a backtrace. The
    // frame is the callee's 32 bytes of home space, and 8 for alignment.
    .seh_proc {this}
    .seh_handler {last_handler}, @except
    sub rsp, 40
    .seh_stackalloc 40
    .seh_endprologue
    lea rcx, [rsp + 48]
    call rbx
    ud2
    .seh_endproc

.elseif {load}

    // The table says that the return address is at rsi + 72, which holds whichever stack is the running one.
    .seh_proc {this}
    .seh_stackalloc 72
    .seh_setframe rsi, 0
    .seh_endprologue
    mov rcx, [rsi + 32]
    mov r8, [rsi + 40]
    mov r9, [rsi + 48]
    mov r10, [rsi + 56]
    mov r11d, [rsi + 64]
    mov qword ptr gs:[0x00], rcx
    mov qword ptr gs:[0x08], r8
    mov qword ptr gs:[0x10], r9
    mov qword ptr gs:[0x1478], r10
    mov dword ptr gs:[0x1748], r11d
    mov rbx, [rsi + 24]
    mov rbp, [rsi + 16]
    mov rsp, [rsi]
    jmp qword ptr [rsi + 8]
    .seh_endproc

.else

    // rdi: where to save this stack's registers. rsi: the registers to load. rdx: a word for the other stack.
    // Only the running stack grows, and a frame that has made no call may reach into PAGE_GUARD. Touch its end now,
    // since other stacks may use its locals.
    test byte ptr [rsp], 0
    mov r8, qword ptr gs:[0x08]
    mov r9, qword ptr gs:[0x10]
.if {for_good}
    mov [r8 - 8], r9
.else
    lea rax, [rip + 2f]
    mov rcx, qword ptr gs:[0x00]
    mov r10, qword ptr gs:[0x1478]
    mov r11d, dword ptr gs:[0x1748]
    mov [rdi], rsp
    mov [rdi + 8], rax
    mov [rdi + 16], rbp
    mov [rdi + 24], rbx
    mov [rdi + 32], rcx
    mov [rdi + 40], r8
    mov [rdi + 48], r9
    mov [rdi + 56], r10
    mov [rdi + 64], r11d
.endif
    // The test above has set the zero flag. An unwinder would take a plain jump out of a function for a tail call.
    jz {load_registers}
2:

.endif
