/* The SDK's calls for the clocks, the flash and the KPU. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "host.h"
#include "kpu.h"
#include "plic.h"
#include "sysctl.h"
#include "uarths.h"
#include "w25qxx.h"

int interrupts_on, plic_on;
static int kpu_clock, flash;

void request(const char *name) { fprintf(stderr, "%s\n", name); }
void send_bytes(const void *data, size_t size) { fwrite(data, 1, size, stderr); }
void send_word(uint32_t word) { send_bytes(&word, 4); }

void receive_bytes(void *data, size_t size)
{
    fflush(stderr);
    if (fread(data, 1, size, stdin) != size)
        abort();
}

uint32_t receive_word(void)
{
    uint32_t word;
    receive_bytes(&word, 4);
    return word;
}

uint32_t sysctl_pll_set_freq(sysctl_pll_t pll, uint32_t frequency) { (void)pll; return frequency; }
int sysctl_clock_enable(sysctl_clock_t clock) { kpu_clock = clock == SYSCTL_CLOCK_AI; return 0; }
void sysctl_enable_irq(void) { interrupts_on = 1; }
uint64_t sysctl_get_time_us(void) { request("clock"); return receive_word(); }
void uarths_init(void) {}
void plic_init(void) { plic_on = 1; }
void dmac_init(void) {}
int w25qxx_init(uint8_t spi, uint8_t chip_select) { flash = spi == 3 && chip_select == 0; return 0; }
int w25qxx_enable_quad_mode(void) { return 0; }

int w25qxx_read_data(uint32_t address, uint8_t *buffer, uint32_t size, w25qxx_read_t mode)
{
    assert(flash && mode == W25QXX_QUAD_FAST);
    request("flash");
    send_word(address);
    send_word(size);
    receive_bytes(buffer, size);
    return 0;
}

/* The file is the one that was last read from flash. */
int kpu_load_kmodel(kpu_model_context_t *ctx, const uint8_t *buffer)
{
    assert(kpu_clock && (uintptr_t)buffer % 256 == 0);
    if (buffer[0] != 3 && buffer[0] != 'L')
        return -1;
    request("load");
    ctx->handle = receive_word();
    ctx->input_bytes = receive_word();
    ctx->count = 0;
    return 0;
}

int kpu_run_kmodel(kpu_model_context_t *ctx, const uint8_t *src, dmac_channel_number_t ch,
                   kpu_done_callback_t done, void *user)
{
    assert(interrupts_on && plic_on && done && ch == DMAC_CHANNEL5 && (uintptr_t)src % 8 == 0);
    kpu_model_free(ctx);
    request("run");
    send_word(ctx->handle);
    send_bytes(src, ctx->input_bytes);
    ctx->count = receive_word();
    assert(ctx->count <= sizeof ctx->sizes / sizeof *ctx->sizes);
    for (uint32_t index = 0; index < ctx->count; index++) {
        ctx->sizes[index] = receive_word();
        ctx->outputs[index] = malloc(ctx->sizes[index]);
        receive_bytes(ctx->outputs[index], ctx->sizes[index]);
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
