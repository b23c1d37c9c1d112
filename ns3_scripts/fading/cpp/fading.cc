// Retransmission over ns-3 spectrum channels, one for each band. The channel draws the fade; the PHY decodes.
#include "fading.h"

#include "fading_phy.h"
#include "stepper.h"

#include "ns3/config.h"
#include "ns3/constant-position-mobility-model.h"
#include "ns3/double.h"
#include "ns3/jakes-propagation-loss-model.h"
#include "ns3/node-container.h"
#include "ns3/propagation-loss-model.h"
#include "ns3/single-model-spectrum-channel.h"

#include <deque>
#include <map>
#include <utility>

namespace gradwave::fading
{

using namespace ns3;

namespace
{

// ns-3's Jakes oscillators all start in phase, which makes deep fades far too common until they have drifted apart.
constexpr long long JAKES_WARM_UP_NS = 1'000'000'000'000'000;

struct Band
{
    Ptr<SpectrumModel> model;
    Ptr<SpectrumChannel> channel;
    double rateBps;
    bool divided;
    int parts = 1; // Into which its width is divided, for the attempt on the air.
    std::vector<int> links;
    std::map<int, Ptr<Receiver>> receivers;
    std::vector<Ptr<Receiver>> addressed;
    bool busy = false; // On the air, or due to be.
};

struct Link
{
    Band* band;
    Ptr<Transmitter> phy;
    int node;
    long long blocks = 0;
    long long blockNs = 0;
    long long attempts = 0;
    long long done = 0;
    long long failures = 0; // In a row.
    std::size_t decodedBy = 0;
    bool active = false;
    bool onAir = false;
    bool halted = false;
};

} // namespace

bool
Chain(std::uintptr_t first, std::uintptr_t following)
{
    auto last = [](std::uintptr_t address) {
        Ptr<PropagationLossModel> model(reinterpret_cast<PropagationLossModel*>(address));
        while (model->GetNext())
        {
            model = model->GetNext();
        }
        return model;
    };
    if (last(first) == last(following))
    {
        return false;
    }
    last(first)->SetNext(reinterpret_cast<PropagationLossModel*>(following));
    return true;
}

class Radio::Impl
{
  public:
    explicit Impl(const Options& options)
        : m_options(options),
          m_ownLoss(reinterpret_cast<PropagationLossModel*>(options.ownLoss))
    {
        const auto* ownNodes = reinterpret_cast<const NodeContainer*>(options.ownNodes);
        for (int node = 0; node < options.nodes; ++node)
        {
            Ptr<MobilityModel> own = ownNodes ? ownNodes->Get(node)->GetObject<MobilityModel>() : nullptr;
            m_places.push_back(own ? own : Ptr<MobilityModel>(CreateObject<ConstantPositionMobilityModel>()));
            if (ownNodes && !own)
            {
                ownNodes->Get(node)->AggregateObject(m_places.back());
            }
        }
        if (options.dopplerHz > 0)
        {
            Config::SetDefault("ns3::JakesProcess::DopplerFrequencyHz", DoubleValue(options.dopplerHz));
            m_clock.Run(m_clock.NowNs() + JAKES_WARM_UP_NS);
        }
        m_clock.Zero();
    }

    ~Impl()
    {
        // A Jakes model and its processes point at each other.
        for (Band& band : bands)
        {
            if (!m_ownLoss)
            {
                band.channel->GetPropagationLossModel()->Dispose();
            }
        }
        Simulator::Destroy();
    }

    void AddBand(double widthHz, double rateBps, bool divided)
    {
        // Bands never meet, and scalar loss models ignore frequency, so each is described at baseband.
        auto model = Create<SpectrumModel>(Bands{{0, widthHz / 2, widthHz}});
        auto channel = CreateObject<SingleModelSpectrumChannel>();
        channel->AddPropagationLossModel(Loss());
        bands.push_back({model, channel, rateBps, divided});
    }

    void AddSender(int node, double snrFactor)
    {
        Band& band = bands.back();
        const int link = links.size();
        band.links.push_back(link);
        links.push_back({&band, CreateObject<Transmitter>(band.model, m_places[node], link, snrFactor), node});
    }

    void AddReceiver(int node, double snrFactor)
    {
        Band& band = bands.back();
        band.receivers[node] = CreateObject<Receiver>(band.model, m_places[node], 1 / snrFactor);
        Address(band, node);
    }

    static void Address(Band& band, int node)
    {
        band.addressed.push_back(band.receivers.at(node));
        band.channel->AddRx(band.addressed.back());
    }

    void MakeDue(Band& band)
    {
        if (!band.busy)
        {
            band.busy = true;
            m_due.push_back(&band);
        }
    }

    void Report(int link)
    {
        links[link].active = false;
        m_stopped.push_back(link);
    }

    int Advance(long long untilNs, long long* out)
    {
        m_untilNs = untilNs;
        if (!IsPausing())
        {
            BeginAttempts();
            m_clock.Run(untilNs, m_stopped);
        }
        *out++ = m_clock.NowNs();
        for (int link : m_stopped)
        {
            *out++ = link;
            *out++ = links[link].attempts;
            *out++ = links[link].done;
        }
        const int count = m_stopped.size();
        m_stopped.clear();
        return count;
    }

    std::deque<Band> bands;
    std::vector<Link> links;
    std::vector<int> takingPart; // In order.

  private:
    Ptr<PropagationLossModel> Loss() const
    {
        if (m_ownLoss)
        {
            return m_ownLoss;
        }
        if (m_options.dopplerHz > 0)
        {
            return CreateObject<JakesPropagationLossModel>();
        }
        // All nodes stand in one place, where the first of its three shapes applies.
        auto nakagami = CreateObject<NakagamiPropagationLossModel>();
        nakagami->SetAttribute("m0", DoubleValue(m_options.nakagamiM));
        return nakagami;
    }

    void BeginAttempts()
    {
        for (Band* band : m_due)
        {
            auto first = std::ranges::find_if(band->links, [this](int link) { return links[link].active; });
            band->busy = first != band->links.end();
            if (!band->busy)
            {
                continue;
            }
            const Time duration = NanoSeconds(links[*first].blockNs);
            band->parts = band->divided ? takingPart.size() : 1;
            for (int number : band->links)
            {
                Link& link = links[number];
                link.onAir = link.active;
                link.decodedBy = 0;
                if (link.active || (!m_options.idleSendersSilent && std::ranges::binary_search(takingPart, link.node)))
                {
                    // The server splits its power with its band. A worker puts all of its own into its share.
                    link.phy->Send(*band->channel, duration, link.node ? band->parts : 1);
                }
            }
            Simulator::Schedule(duration, &Impl::EndAttempt, this, band);
        }
        m_due.clear();
    }

    void EndAttempt(Band* band)
    {
        const double rateBps = band->rateBps * band->parts; // What the whole width would carry.
        for (const Ptr<Receiver>& receiver : band->addressed)
        {
            receiver->Decode(rateBps, m_options.orderByMean, m_options.cancelUndecoded, [this](int link) {
                ++links[link].decodedBy;
            });
        }
        for (int number : band->links)
        {
            Link& link = links[number];
            if (!link.onAir)
            {
                continue;
            }
            const bool gotThrough = link.decodedBy == band->addressed.size();
            link.onAir = false;
            link.attempts += 1;
            link.done += gotThrough;
            link.failures = gotThrough ? 0 : link.failures + 1;
            if (link.done == link.blocks || link.halted || link.failures >= m_options.patience)
            {
                Report(number);
            }
        }
        m_due.push_back(band);
        // Every attempt that ends in this instant was scheduled earlier, so it comes before an event scheduled now.
        if (!std::exchange(m_closing, true))
        {
            Simulator::ScheduleNow(&Impl::CloseInstant, this);
        }
    }

    void CloseInstant()
    {
        m_closing = false;
        if (!IsPausing())
        {
            BeginAttempts();
        }
    }

    // Python may then start links that belong in the next attempt.
    bool IsPausing() const
    {
        return !m_stopped.empty() || m_clock.NowNs() >= m_untilNs;
    }

    Options m_options;
    Ptr<PropagationLossModel> m_ownLoss;
    std::vector<Ptr<MobilityModel>> m_places;
    std::vector<Band*> m_due;
    std::vector<int64_t> m_stopped;
    simulator::Clock m_clock;
    int64_t m_untilNs = 0;
    bool m_closing = false;
};

Radio::Radio(const Options& options)
    : m_impl(new Impl(options))
{
}

Radio::~Radio()
{
    delete m_impl;
}

void
Radio::AddBand(double widthHz, double rateBps, bool divided)
{
    m_impl->AddBand(widthHz, rateBps, divided);
}

void
Radio::AddSender(int node, double snrFactor)
{
    m_impl->AddSender(node, snrFactor);
}

void
Radio::AddReceiver(int node, double snrFactor)
{
    m_impl->AddReceiver(node, snrFactor);
}

void
Radio::Address(int link, const int* nodes, int count)
{
    Band& band = *m_impl->links[link].band;
    for (const Ptr<Receiver>& receiver : band.addressed)
    {
        band.channel->RemoveRx(receiver);
    }
    band.addressed.clear();
    std::for_each(nodes, nodes + count, [&band](int node) { Impl::Address(band, node); });
}

void
Radio::Admit(const int* workers, int count)
{
    m_impl->takingPart.assign(workers, workers + count);
}

void
Radio::Start(int number, long long blocks, long long blockNs)
{
    Link& link = m_impl->links[number];
    link = {.band = link.band, .phy = link.phy, .node = link.node, .blocks = blocks, .blockNs = blockNs, .active = true};
    m_impl->MakeDue(*link.band);
}

void
Radio::Halt(int number)
{
    Link& link = m_impl->links[number];
    link.halted = true;
    if (!link.onAir)
    {
        m_impl->Report(number);
    }
}

long long
Radio::Progress(int link) const
{
    return m_impl->links[link].done;
}

int
Radio::Advance(long long untilNs, long long* out)
{
    return m_impl->Advance(untilNs, out);
}

} // namespace gradwave::fading
