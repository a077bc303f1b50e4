/* The SDK's calls for the camera, and the demos' for its sensor and the LCD. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "dvp.h"
#include "fpioa.h"
#include "host.h"
#include "iomem.h"
#include "lcd.h"
#include "ov2640.h"
#include "plic.h"
#include "sysctl.h"

#define PIXELS (320 * 240)

static _Alignas(256) uint8_t uncached[5 * PIXELS];
static size_t uncached_used;
static uint8_t *planes, *display;
static plic_irq_callback_t handler;
static uint32_t status, outputs, pins, low_banks;
static int sized, sensor_on, irq_on, converting, lcd_on, data_pins;

void *iomem_malloc(uint32_t size)
{
    uncached_used += size;
    return uncached_used <= sizeof uncached ? uncached + uncached_used - size : NULL;
}

/* The chip's addresses have 32 bits, and the driver asserts that they are uncached. */
static uint8_t *at_address(uint32_t address, size_t size)
{
    uint32_t offset = address - (uint32_t)(uintptr_t)uncached;
    assert(offset + size <= uncached_used);
    return uncached + offset;
}

int fpioa_set_function(int pin, fpioa_function_t function) { (void)pin; pins |= 1u << function; return 0; }
void sysctl_set_power_mode(sysctl_power_bank_t bank, sysctl_io_power_mode_t mode) { low_banks |= mode << bank; }
uint32_t sysctl_set_spi0_dvp_data(uint8_t on) { data_pins = on; return 0; }
int plic_set_priority(plic_irq_t irq, uint32_t priority) { assert(irq == IRQN_DVP_INTERRUPT && priority); return 0; }
int plic_irq_enable(plic_irq_t irq) { irq_on = plic_on && irq == IRQN_DVP_INTERRUPT; return 0; }

void plic_irq_register(plic_irq_t irq, plic_irq_callback_t callback, void *user)
{
    assert(irq == IRQN_DVP_INTERRUPT && !user);
    handler = callback;
}

void dvp_init(uint8_t register_bits) { assert(register_bits == 8); }
uint32_t dvp_set_xclk_rate(uint32_t rate) { return rate; }
void dvp_enable_burst(void) { assert(!sized); }
void dvp_disable_auto(void) {}
void dvp_set_output_enable(dvp_output_mode_t index, int on) { outputs |= on << index; }
void dvp_set_image_format(uint32_t format) { assert(format == DVP_CFG_RGB_FORMAT); }
void dvp_set_image_size(uint32_t width, uint32_t height) { sized = width == 320 && height == 240; }
void dvp_set_display_addr(uint32_t address) { display = at_address(address, 2 * PIXELS); }
void dvp_start_convert(void) { converting = 1; }
int dvp_get_interrupt(uint32_t which) { return (status & which) != 0; }
void dvp_clear_interrupt(uint32_t which) { status &= ~which; }
int ov2640_init(void) { sensor_on = pins == (1u << FUNC_MAX) - 1 && low_banks == 0xC0; return 0; }

void dvp_set_ai_addr(uint32_t red, uint32_t green, uint32_t blue)
{
    assert(green == red + PIXELS && blue == green + PIXELS);
    planes = at_address(red, 3 * PIXELS);
}

/* A frame arrives as soon as its interrupts are on. The program ends when the test has no more. */
void dvp_config_interrupt(uint32_t which, uint8_t on)
{
    if (!on)
        return;
    assert(which == (DVP_CFG_START_INT_ENABLE | DVP_CFG_FINISH_INT_ENABLE) && interrupts_on && irq_on);
    assert(sized && sensor_on && data_pins && outputs == 3 && planes && display);
    converting = 0;
    status = DVP_STS_FRAME_START;
    handler(NULL);
    assert(converting && !status);
    request("frame");
    if (!receive_word())
        exit(0);
    receive_bytes(planes, 3 * PIXELS);
    memset(display, 0, 2 * PIXELS);
    status = DVP_STS_FRAME_FINISH;
    handler(NULL);
    assert(!status);
}

void lcd_init(void) { lcd_on = data_pins; }
void lcd_set_direction(lcd_dir_t direction) { assert(lcd_on && direction == DIR_YX_RLDU); }

void lcd_draw_picture(uint16_t x, uint16_t y, uint16_t width, uint16_t height, uint32_t *pixels)
{
    assert(lcd_on && x + width <= 320 && y + height <= 240 && (uint8_t *)pixels == display);
    request("picture");
    send_bytes(pixels, 2 * PIXELS);
}

/* The driver fills 160 words of a buffer of 640 for each pixel of the line's width. */
void lcd_draw_rectangle(uint16_t x1, uint16_t y1, uint16_t x2, uint16_t y2, uint16_t width, uint16_t colour)
{
    assert(lcd_on && colour && width <= 4 && x1 + width <= x2 + 1 && y1 + width <= y2 + 1 && x2 < 320 && y2 < 240);
    request("rectangle");
    send_word(x1), send_word(y1), send_word(x2), send_word(y2);
}

void lcd_draw_string(uint16_t x, uint16_t y, char *text, uint16_t colour)
{
    assert(lcd_on && colour && x + 8 * strlen(text) <= 320 && y + 16 <= 240);
    request("text");
    send_word(strlen(text));
    send_bytes(text, strlen(text));
}
