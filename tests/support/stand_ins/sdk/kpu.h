#pragma once
#include <stddef.h>
#include <stdint.h>

#include "dmac.h"

typedef struct {
    uint8_t *outputs[64];
    size_t sizes[64];
    uint32_t count, handle, input_bytes;
} kpu_model_context_t;
typedef void (*kpu_done_callback_t)(void *user);

int kpu_load_kmodel(kpu_model_context_t *ctx, const uint8_t *buffer);
int kpu_run_kmodel(kpu_model_context_t *ctx, const uint8_t *src, dmac_channel_number_t ch,
                   kpu_done_callback_t done, void *user);
int kpu_get_output(kpu_model_context_t *ctx, uint32_t index, uint8_t **data, size_t *size);
void kpu_model_free(kpu_model_context_t *ctx);
