#pragma once
#include <stdint.h>

typedef enum { IRQN_DVP_INTERRUPT = 24 } plic_irq_t;
typedef int (*plic_irq_callback_t)(void *user);

void plic_init(void);
int plic_set_priority(plic_irq_t irq, uint32_t priority);
void plic_irq_register(plic_irq_t irq, plic_irq_callback_t callback, void *user);
int plic_irq_enable(plic_irq_t irq);
