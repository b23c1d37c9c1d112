// `gradwave._engine`. One binding of a cell serves both engines, since the bridge to ns-3 hands over a `Cell` too.
#include "cell.h"
#include "fast_cell.h"
#include "phy/radio.h"
#include "records.h"

#include <memory>
#include <stdexcept>

extern const char* const SOURCE_DIGEST;

namespace gradwave::bindings
{
namespace
{

// ns-3 has one simulator, so a cell must end when it is closed, and not when Python collects it.
struct OpenCell
{
    Cell& Get() const
    {
        return cell ? *cell : throw std::logic_error("the cell is closed");
    }

    std::unique_ptr<Cell> cell;
};

template <class Result, class... Arguments>
auto
Method(nb::module_& module, Result (Cell::*method)(Arguments...))
{
    Bind<Result>(module);
    return [method](OpenCell& open, Arguments... arguments) { return (open.Get().*method)(arguments...); };
}

template <class Result, class... Arguments>
auto
Method(nb::module_& module, Result (Cell::*method)(Arguments...) const)
{
    Bind<Result>(module);
    return [method](OpenCell& open, Arguments... arguments) { return (open.Get().*method)(arguments...); };
}

template <class... Settings>
auto
Opener(nb::module_& module, Cell* (*open)(const Settings&...))
{
    (Bind<Settings>(module), ...);
    return [open](const Settings&... settings) { return OpenCell{std::unique_ptr<Cell>(open(settings...))}; };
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
    nb::class_<OpenCell>(module, "Cell")
        .def("send", Method(module, &Cell::Send))
        .def("cancel", Method(module, &Cell::Cancel))
        .def("advance", Method(module, &Cell::Advance))
        .def("queue_packets", Method(module, &Cell::QueuePackets))
        .def("sending", Method(module, &Cell::ReadSending))
        .def("books", Method(module, &Cell::ReadBooks))
        .def("link", Method(module, &Cell::ReadLink))
        .def("link_use", [](OpenCell& open, bool ever) { return Columns(open.Get().ReadLinkUse(ever)); })
        .def("routes", Method(module, &Cell::ReadRoutes))
        .def("positions", Method(module, &Cell::ReadPositions))
        .def("is_associated", Method(module, &Cell::IsAssociated))
        .def("radio_energy_j", Method(module, &Cell::RadioEnergyJ))
        .def("set_presence", Method(module, &Cell::SetPresence))
        .def("set_access", Method(module, &Cell::SetAccess))
        .def("set_category", Method(module, &Cell::SetCategory))
        .def("close", [](OpenCell& open) { open.cell.reset(); });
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
    Bind<Radios>(module);
    Bind<Rate>(module);
    module.def("rates_of", &RatesOf);
    module.def("open_fast_cell", Opener(module, &OpenFastCell));
    module.def("adopt_cell",
               [](uintptr_t address) { return OpenCell{std::unique_ptr<Cell>(reinterpret_cast<Cell*>(address))}; });
}
