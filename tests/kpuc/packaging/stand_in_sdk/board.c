/* The SDK's calls, answered by the test: requests go out on stderr, and replies come in on stdin. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "kpu.h"
#include "plic.h"
#include "sysctl.h"
#include "uarths.h"
#include "w25qxx.h"

static int kpu_clock, interrupts, flash;

static void send(const void *data, size_t size) { fwrite(data, 1, size, stderr); }
static void send_word(uint32_t word) { send(&word, 4); }

static void receive(void *data, size_t size)
{
    fflush(stderr);
    if (fread(data, 1, size, stdin) != size)
        abort();
}

static uint32_t receive_word(void)
{
    uint32_t word;
    receive(&word, 4);
    return word;
}

uint32_t sysctl_pll_set_freq(sysctl_pll_t pll, uint32_t frequency) { return frequency; }
int sysctl_clock_enable(sysctl_clock_t clock) { kpu_clock = 1; return 0; }
void sysctl_enable_irq(void) { interrupts = 1; }
void uarths_init(void) {}
void plic_init(void) {}
void dmac_init(void) {}
int w25qxx_init(uint8_t spi, uint8_t chip_select) { flash = spi == 3; return 0; }
int w25qxx_enable_quad_mode(void) { return 0; }

int w25qxx_read_data(uint32_t address, uint8_t *buffer, uint32_t size, w25qxx_read_t mode)
{
    assert(flash);
    send_word(address);
    send_word(size);
    receive(buffer, size);
    return 0;
}

int kpu_load_kmodel(kpu_model_context_t *ctx, const uint8_t *buffer)
{
    assert(kpu_clock && (uintptr_t)buffer % 256 == 0);
    return buffer[0] == 3 || buffer[0] == 'L' ? 0 : -1;
}

int kpu_run_kmodel(kpu_model_context_t *ctx, const uint8_t *src, dmac_channel_number_t ch,
                   kpu_done_callback_t done, void *user)
{
    assert(interrupts && done);
    send(src, receive_word());
    ctx->count = receive_word();
    for (uint32_t index = 0; index < ctx->count; index++) {
        ctx->sizes[index] = receive_word();
        ctx->outputs[index] = malloc(ctx->sizes[index]);
        receive(ctx->outputs[index], ctx->sizes[index]);
    }
    done(user);
    return 0;
}

int kpu_get_output(kpu_model_context_t *ctx, uint32_t index, uint8_t **data, size_t *size)
{
    if (index >= ctx->count)
        return -1;
    *data = ctx->outputs[index];
    *size = ctx->sizes[index];
    return 0;
}

void kpu_model_free(kpu_model_context_t *ctx)
{
    while (ctx->count)
        free(ctx->outputs[--ctx->count]);
}
