#pragma once
#include <stdint.h>

int ov2640_init(void);
