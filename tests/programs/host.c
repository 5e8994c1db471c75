// Usage: host LIBRARY CASE
// A program in another language that loads plugin.rs. It prints "passed" if the case goes as it should. A status
// would not do, since Wine gives 0 for some crashes.
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void *library;
static const char *test_case;
static atomic_bool closed, faulting;

static void pass(void) { _exit(write(STDOUT_FILENO, "passed", 6) != 6); }

static void fail(const char *why) {
    faulting = false;
    fprintf(stderr, "%s: %s\n", test_case, why);
    _exit(1);
}

static void use_library(void);

#ifdef _WIN32
#include <windows.h>

static LONG WINAPI on_fault(EXCEPTION_POINTERS *exception) {
    // A cancellation is an exception too.
    if (exception->ExceptionRecord->ExceptionCode != EXCEPTION_ACCESS_VIOLATION) return EXCEPTION_CONTINUE_SEARCH;
    // The only address that this program faults on is 8. Any other fault is a call of code that has gone.
    if (exception->ExceptionRecord->ExceptionInformation[1] != 8) fail("a handler was left dangling");
    pass();
    return EXCEPTION_CONTINUE_SEARCH;
}
static DWORD WINAPI thread_main(void *unused) { use_library(); return 0; }

static void handle_faults(void) { AddVectoredExceptionHandler(0, on_fault); }
static void *open_library(const char *path) { return LoadLibraryA(path); }
static void *find(const char *name) { return GetProcAddress(library, name); }
static void close_library(void) { FreeLibrary(library); }
static bool is_loaded(const char *path) { return GetModuleHandleA("plugin.dll") != NULL; }
static void use_on_a_thread(void) { WaitForSingleObject(CreateThread(NULL, 0, thread_main, NULL, 0, NULL), INFINITE); }
#else
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>

// This replaces glibc's function, for the loader too.
void *__libc_malloc(size_t size);
void *malloc(size_t size) {
    if (faulting) fail("the fault handler called malloc");
    return __libc_malloc(size);
}

static void on_fault(int signal) { pass(); }
static void *thread_main(void *unused) { use_library(); return NULL; }

static void handle_faults(void) { signal(SIGSEGV, on_fault); }
static void *open_library(const char *path) { return dlopen(path, RTLD_NOW); }
static void *find(const char *name) { return dlsym(library, name); }
static void close_library(void) { dlclose(library); }
static bool is_loaded(const char *path) { return dlopen(path, RTLD_NOW | RTLD_NOLOAD) != NULL; }
static void use_on_a_thread(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, thread_main, NULL);
    pthread_join(thread, NULL);
}
#endif

static bool is(const char *name) { return strcmp(test_case, name) == 0; }
static bool is_closed(void) { return closed; }

static void use_library(void) {
    if (is("task-after-close")) {
        ((void (*)(bool (*)(void), void (*)(void)))find("leave_a_task"))(is_closed, pass);
    } else if (is("timer-after-close")) {
        ((void (*)(void))find("time_out"))();
    } else if (!is("unused")) {
        ((void (*)(void))find("run_a_fiber"))();
    }
}

int main(int count, char **arguments) {
    test_case = arguments[2];
    handle_faults();
    library = open_library(arguments[1]);
    if (!library) fail("the library does not load");
    // glibc keeps a library while a thread that has used its thread-locals is alive, which would hide the fault.
    use_on_a_thread();
    if (!is("fault-on-another-thread")) close_library();
    closed = true;

    if (is("unused")) {
        if (is_loaded(arguments[1])) fail("a library that never used marline was not unloaded");
    } else if (is("timer-after-close")) {
        if (!is_loaded(arguments[1])) fail("the library was unloaded under its timer thread");
    } else if (is("task-after-close")) {
        sleep(90);
        fail("the task did not go on");
    } else {
        int *volatile nowhere = (int *)8;
        faulting = true;
        *nowhere = 0;
        fail("there was no fault");
    }
    pass();
}
