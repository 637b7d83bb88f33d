/* The tests of Symbols know this file's line numbers. */
volatile int sink;

static inline __attribute__((always_inline)) void inner(void)
{
	__asm__ volatile(".globl here\nhere: nop");
}

__attribute__((noinline)) void outer(void)
{
	inner();
	sink = 1;
}

/* The linker discards this, and leaves its DWARF over the code near address 0. */
void unused(void)
{
	__asm__ volatile(".rept 1024\nnop\n.endr");
}

void _start(void)
{
	outer();
	__asm__ volatile(".globl back\nback: nop");
	for (;;)
		sink++;
}
