#pragma once
#include <stdint.h>

typedef enum { W25QXX_QUAD_FAST } w25qxx_read_t;

int w25qxx_init(uint8_t spi, uint8_t chip_select);
int w25qxx_enable_quad_mode(void);
int w25qxx_read_data(uint32_t address, uint8_t *buffer, uint32_t size, w25qxx_read_t mode);
