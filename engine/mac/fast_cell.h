// The fast engine, as Python opens it.
#pragma once

#include "host.h"
#include "mac_settings.h"

#include <memory>

namespace gradwave
{

std::unique_ptr<Mac> OpenFastMac(Host& host, const GeometrySettings& geometry, const MacSettings& settings);

} // namespace gradwave
