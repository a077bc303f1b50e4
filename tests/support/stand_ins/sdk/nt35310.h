#pragma once

#define RST_GPIONUM 0
#define DCX_GPIONUM 2
