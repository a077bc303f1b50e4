#pragma once
#include <stdint.h>

#define YELLOW 0xFFE0

typedef enum { DIR_YX_RLDU = 0xA0 } lcd_dir_t;

void lcd_init(void);
void lcd_set_direction(lcd_dir_t direction);
void lcd_draw_picture(uint16_t x, uint16_t y, uint16_t width, uint16_t height, uint32_t *pixels);
void lcd_draw_rectangle(uint16_t x1, uint16_t y1, uint16_t x2, uint16_t y2, uint16_t width, uint16_t colour);
void lcd_draw_string(uint16_t x, uint16_t y, char *text, uint16_t colour);
