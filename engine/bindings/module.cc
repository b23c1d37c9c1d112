// `gradwave._engine`. One binding of a cell serves both engines, since the bridge to ns-3 hands over a `Mac` too.
#include "cell.h"
#include "fast_cell.h"
#include "phy/radio.h"
#include "host_stack.h"
#include "records.h"
#include "relay/relay.h"

#include <memory>
#include <nanobind/stl/map.h>
#include <stdexcept>

extern const char* const SOURCE_DIGEST;

namespace gradwave::bindings
{
namespace
{

// A host, and then the MAC that is put under it.
// ns-3 has one simulator, so a cell must end when it is closed, and not when Python collects it.
struct Cell
{
    explicit Cell(const TrafficSettings& settings)
        : host(std::make_unique<HostStack>(settings))
    {
    }

    template <class Part> Part& Get() const
    {
        if (!mac)
        {
            throw std::logic_error("the cell is not open");
        }
        return *std::get<Part*>(std::tuple(host.get(), mac.get()));
    }

    std::unique_ptr<HostStack> host;
    std::unique_ptr<Mac> mac;
};

template <class Part, class Result, class... Arguments>
auto
Method(nb::module_& module, Result (Part::*method)(Arguments...))
{
    Bind<Result>(module);
    return [method](Cell& cell, Arguments... arguments) { return (cell.Get<Part>().*method)(arguments...); };
}

template <class Part, class Result, class... Arguments>
auto
Method(nb::module_& module, Result (Part::*method)(Arguments...) const)
{
    Bind<Result>(module);
    return [method](Cell& cell, Arguments... arguments) { return (cell.Get<Part>().*method)(arguments...); };
}

// The names are those of the settings and the tables.
void
BindEnums(nb::module_& module)
{
    nb::enum_<Purpose>(module, "Purpose").value("data", DATA).value("model", MODEL).value("update", UPDATE);
    nb::enum_<Category>(module, "Category", nb::is_arithmetic())
        .value("background", BACKGROUND)
        .value("best_effort", BEST_EFFORT)
        .value("video", VIDEO)
        .value("voice", VOICE);
    nb::enum_<Pattern>(module, "Pattern")
        .value("bernoulli", BERNOULLI)
        .value("poisson", POISSON)
        .value("on_off", ON_OFF)
        .value("saturated", SATURATED);
    nb::enum_<OnLoss>(module, "OnLoss").value("repair", REPAIR).value("partial", DELIVER_PARTIAL).value("drop", DROP);
    nb::enum_<TransportKind>(module, "Transport")
        .value("raw", TransportKind::RAW)
        .value("udp", TransportKind::UDP)
        .value("tcp", TransportKind::TCP);
    nb::enum_<QueueKind>(module, "Queue").value("airtime", QueueKind::AIRTIME).value("fifo", QueueKind::FIFO);
    nb::enum_<PacketEvent::Kind>(module, "PacketEventKind")
        .value("released", PacketEvent::RELEASED)
        .value("delivered", PacketEvent::DELIVERED)
        .value("dropped", PacketEvent::DROPPED);
    nb::enum_<Fate>(module, "Fate", nb::is_arithmetic())
        .value("delivered", DELIVERED)
        .value("dropped_retry_limit", RETRY_LIMIT)
        .value("dropped_unheard", UNHEARD)
        .value("dropped_queue", QUEUE_DROP)
        .value("cancelled", CANCELLED)
        .value("queued", QUEUED);
    nb::enum_<Standard>(module, "Standard")
        .value("802.11b", Standard::B)
        .value("802.11a", Standard::A)
        .value("802.11g", Standard::G)
        .value("802.11n", Standard::N)
        .value("802.11ac", Standard::AC)
        .value("802.11ax", Standard::AX);
    nb::enum_<Status>(module, "Status")
        .value("delivered", Status::DELIVERED)
        .value("partial", Status::PARTIAL)
        .value("lost", Status::LOST)
        .value("cancelled", Status::CANCELLED);
}

void
BindCell(nb::module_& module)
{
    Bind<Access>(module);
    Bind<GeometrySettings>(module);
    Bind<IpPacket>(module);
    Bind<MacSettings>(module);
    Bind<Outcome>(module);
    Bind<TrafficSettings>(module);
    nb::class_<Cell>(module, "Cell")
        .def(nb::init<const TrafficSettings&>())
        .def("use_fast_mac",
             [](Cell& cell, const GeometrySettings& geometry, const MacSettings& settings) {
                 cell.mac = OpenFastMac(*cell.host, geometry, settings);
             })
        .def_prop_ro("host_address",
                     [](Cell& cell) { return reinterpret_cast<uintptr_t>(static_cast<IpHost*>(cell.host.get())); })
        .def("adopt_mac", [](Cell& cell, uintptr_t address) { cell.mac.reset(reinterpret_cast<Mac*>(address)); })
        .def("advance",
             [](Cell& cell, int64_t untilNs) {
                 cell.Get<Mac>().Run(untilNs);
                 return cell.host->TakeOutcomes();
             })
        .def("send", Method(module, &HostStack::Send))
        .def("cancel", Method(module, &HostStack::Cancel))
        .def("set_category", Method(module, &HostStack::SetCategory))
        .def("inject", Method(module, &HostStack::Inject))
        .def("packet_events", Method(module, &HostStack::TakePacketEvents))
        .def("carry",
             [](Cell& cell, Relay& relay, int64_t untilNs) {
                 return relay.Run(cell.Get<HostStack>(), cell.Get<Mac>(), untilNs);
             })
        .def("queue_packets", Method(module, &HostStack::QueuePackets))
        .def("sending", Method(module, &HostStack::ReadSending))
        .def("books", Method(module, &HostStack::ReadBooks))
        .def("link", Method(module, &HostStack::ReadLink))
        .def("link_use", [](Cell& cell, bool ever) { return Columns(cell.Get<HostStack>().ReadLinkUse(ever)); })
        .def("routes", Method(module, &HostStack::ReadRoutes))
        .def("positions", Method(module, &Mac::Positions))
        .def("is_associated", Method(module, &Mac::IsAssociated))
        .def("radio_energy_j", Method(module, &Mac::RadioEnergyJ))
        .def("set_presence", Method(module, &Mac::SetPresence))
        .def("set_access", Method(module, &Mac::SetAccess))
        .def("close", [](Cell& cell) {
            cell.mac.reset();
            cell.host.reset();
        });
}

void
BindRelay(nb::module_& module)
{
    Bind<Lag>(module);
    Bind<RelaySettings>(module);
    nb::enum_<Halt>(module, "Halt")
        .value("time", Halt::TIME)
        .value("watched", Halt::WATCHED)
        .value("lag", Halt::LAG)
        .value("overflowed", Halt::OVERFLOWED)
        .value("backlog", Halt::BACKLOG);
    nb::class_<Relay>(module, "Relay")
        .def(nb::init<const RelaySettings&>())
        .def_ro("now_ns", &Relay::nowNs)
        .def_ro("strays", &Relay::strays)
        .def("lag", [](const Relay& relay) { return relay.lag.Read(); })
        .def("sample", &Relay::Sample)
        .def("flows", [](const Relay& relay) { return Columns(relay.flows); })
        .def("samples", [](const Relay& relay) { return Columns(relay.samples); });
}

} // namespace
} // namespace gradwave::bindings

NB_MODULE(_engine, module)
{
    using namespace gradwave;
    using namespace gradwave::bindings;
    nb::set_leak_warnings(false); // Cached settings live until Python exits.
    module.attr("SOURCE_DIGEST") = SOURCE_DIGEST;
    BindEnums(module);
    BindCell(module);
    BindRelay(module);
    Bind<Radios>(module);
    Bind<Rate>(module);
    module.def("rates_of", &RatesOf);
}
