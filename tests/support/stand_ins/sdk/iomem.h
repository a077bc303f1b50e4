#pragma once
#include <stdint.h>

void *iomem_malloc(uint32_t size);
