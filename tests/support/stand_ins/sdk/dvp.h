#pragma once
#include <stdint.h>

#define DVP_CFG_START_INT_ENABLE 0x1U
#define DVP_CFG_FINISH_INT_ENABLE 0x2U
#define DVP_CFG_RGB_FORMAT 0x0U
#define DVP_STS_FRAME_START 0x1U
#define DVP_STS_FRAME_FINISH 0x100U

typedef enum { DVP_OUTPUT_AI, DVP_OUTPUT_DISPLAY } dvp_output_mode_t;

void dvp_init(uint8_t register_bits);
uint32_t dvp_set_xclk_rate(uint32_t rate);
void dvp_enable_burst(void);
void dvp_disable_auto(void);
void dvp_set_output_enable(dvp_output_mode_t index, int on);
void dvp_set_image_format(uint32_t format);
void dvp_set_image_size(uint32_t width, uint32_t height);
void dvp_set_ai_addr(uint32_t red, uint32_t green, uint32_t blue);
void dvp_set_display_addr(uint32_t address);
void dvp_start_convert(void);
void dvp_config_interrupt(uint32_t which, uint8_t on);
int dvp_get_interrupt(uint32_t which);
void dvp_clear_interrupt(uint32_t which);
