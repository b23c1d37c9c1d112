#include "ns3_phy.h"

#include "ns3/table-based-error-rate-model.h"
#include "ns3/wifi-phy.h"

namespace gradwave::ns3_phy
{
using namespace ns3;

static WifiTxVector
Vector(const char* name, int widthMhz, int streams, int guardNs = 800)
{
    const WifiMode mode{std::string(name)};
    const WifiPreamble preamble = GetPreambleForTransmission(mode.GetModulationClass(), false);
    WifiTxVector vector(mode, 0, preamble, NanoSeconds(guardNs), streams, streams, 0, widthMhz, false);
    vector.SetLdpc(mode.GetModulationClass() == WIFI_MOD_CLASS_HE);
    return vector;
}

int64_t
FrameNs(const char* mode, int widthMhz, int streams, int guardNs, bool low, int bytes)
{
    const WifiTxVector vector = Vector(mode, widthMhz, streams, guardNs);
    return WifiPhy::CalculateTxDuration(bytes, vector, low ? WIFI_PHY_BAND_2_4GHZ : WIFI_PHY_BAND_5GHZ)
        .GetNanoSeconds();
}

double
SuccessChance(const char* mode, int widthMhz, int streams, double snrDb, int64_t bits)
{
    static const auto model = CreateObject<TableBasedErrorRateModel>();
    const WifiTxVector vector = Vector(mode, widthMhz, streams);
    return model->GetChunkSuccessRate(vector.GetMode(), vector, std::pow(10, snrDb / 10), bits);
}

double
IdealThresholdDb(const char* mode, int widthMhz, int streams)
{
    return 10 *
           std::log10(CreateObject<TableBasedErrorRateModel>()->CalculateSnr(Vector(mode, widthMhz, streams), 1e-6));
}

} // namespace gradwave::ns3_phy
