#pragma once
#include <stdint.h>

typedef enum { SYSCTL_PLL0, SYSCTL_PLL1 } sysctl_pll_t;
typedef enum { SYSCTL_CLOCK_AI } sysctl_clock_t;

uint32_t sysctl_pll_set_freq(sysctl_pll_t pll, uint32_t frequency);
int sysctl_clock_enable(sysctl_clock_t clock);
void sysctl_enable_irq(void);
