// Preloaded, this makes a process see an x86 CPU with nothing newer than AVX2, at native speed.
// Linux is asked to trap each CPUID instruction, and the handler answers with fewer features.

#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#define EXTENDED_FEATURES 7  // the leaf that lists AVX-512, VNNI, bfloat16 and AMX
#define AVX512_IN_EBX 0xdc230000u
#define AVX512_IN_ECX 0x00005842u
#define AVX512_AND_AMX_IN_EDX 0x03c0010cu

static long allow_cpuid(int allowed) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed); }

static void answer(int number, siginfo_t* cause, void* context) {
    greg_t* registers = ((ucontext_t*)context)->uc_mcontext.gregs;
    const unsigned char* code = (const unsigned char*)registers[REG_RIP];
    if (cause->si_code != SI_KERNEL || code[0] != 0x0f || code[1] != 0xa2) {
        signal(number, SIG_DFL);  // a real fault, which recurs on return
        return;
    }
    unsigned leaf = registers[REG_RAX], subleaf = registers[REG_RCX], a, b, c, d;
    allow_cpuid(1);
    __cpuid_count(leaf, subleaf, a, b, c, d);
    allow_cpuid(0);
    if (leaf == EXTENDED_FEATURES && subleaf == 0) {
        b &= ~AVX512_IN_EBX, c &= ~AVX512_IN_ECX, d &= ~AVX512_AND_AMX_IN_EDX;
    } else if (leaf == EXTENDED_FEATURES) {
        a = b = c = d = 0;
    }
    registers[REG_RAX] = a, registers[REG_RBX] = b, registers[REG_RCX] = c, registers[REG_RDX] = d;
    registers[REG_RIP] += 2;
}

__attribute__((constructor)) static void start(void) {
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = answer, .sa_flags = SA_SIGINFO}, NULL);
    if (allow_cpuid(0)) {
        perror("This CPU cannot trap CPUID, so its features cannot be hidden");
        _exit(1);
    }
}
