#pragma once

typedef enum { DMAC_CHANNEL5 = 5 } dmac_channel_number_t;

void dmac_init(void);
