#pragma once

void plic_init(void);
