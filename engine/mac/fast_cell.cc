#include "fast_cell.h"

#include "fast_mac.h"

namespace gradwave
{

std::unique_ptr<Mac>
OpenFastMac(Host& host, const GeometrySettings& geometry, const MacSettings& settings)
{
    return std::make_unique<fast::FastMac>(host, geometry, settings);
}

} // namespace gradwave
