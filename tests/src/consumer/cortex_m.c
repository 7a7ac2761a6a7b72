/* What a Cortex-M needs before the C library starts: a stack, and its floating-point unit. */
void _start(void);

static void reset(void) {
    *(volatile unsigned *)0xe000ed88 |= 0xfu << 20;
    _start();
}

__attribute__((section(".vectors"), used)) static const struct {
    unsigned stack;
    void (*reset)(void);
} vectors = {0x20400000, reset};
