// Frame durations and error rates, from ns-3's own classes. A mode is named as ns-3 names it.
#pragma once

#include <cstdint>

namespace gradwave::ns3_phy
{

int64_t FrameNs(const char* mode, int widthMhz, int streams, int guardNs, bool lowBand, int bytes);
double SuccessChance(const char* mode, int widthMhz, int streams, double snrDb, int64_t bits);
// Above this SNR, IdealWifiManager uses the mode.
double IdealThresholdDb(const char* mode, int widthMhz, int streams);

} // namespace gradwave::ns3_phy
