#pragma once
#include <stdint.h>

/* Only those that the camera and the LCD need, so that a set of all can be required. */
typedef enum {
    FUNC_GPIOHS0, FUNC_SPI0_SS3, FUNC_GPIOHS2, FUNC_SPI0_SCLK, FUNC_SCCB_SDA, FUNC_SCCB_SCLK, FUNC_CMOS_RST,
    FUNC_CMOS_VSYNC, FUNC_CMOS_PWDN, FUNC_CMOS_HREF, FUNC_CMOS_XCLK, FUNC_CMOS_PCLK, FUNC_MAX
} fpioa_function_t;

int fpioa_set_function(int pin, fpioa_function_t function);
