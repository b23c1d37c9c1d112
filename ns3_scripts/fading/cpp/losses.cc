// A user's loss models, read on ns-3's clock, for the cellular network.
#include "fading.h"
#include "stepper.h"

#include "ns3/constant-position-mobility-model.h"
#include "ns3/node-container.h"
#include "ns3/propagation-loss-model.h"

namespace gradwave::fading
{

using namespace ns3;

struct Losses::Impl
{
    Ptr<PropagationLossModel> model;
    std::vector<Ptr<MobilityModel>> places;
    simulator::Clock clock;
};

Losses::Losses(std::uintptr_t ownNodes, std::uintptr_t ownLoss, const double* positionsM)
    : m_impl(new Impl{reinterpret_cast<PropagationLossModel*>(ownLoss)})
{
    const auto& nodes = *reinterpret_cast<const NodeContainer*>(ownNodes);
    for (uint32_t node = 0; node < nodes.GetN(); ++node, positionsM += 3)
    {
        Ptr<MobilityModel> place = nodes.Get(node)->GetObject<MobilityModel>();
        if (!place)
        {
            place = CreateObject<ConstantPositionMobilityModel>();
            place->SetPosition({positionsM[0], positionsM[1], positionsM[2]});
            nodes.Get(node)->AggregateObject(place);
        }
        m_impl->places.push_back(place);
    }
    m_impl->clock.Zero();
    m_impl->clock.Run(0); // Mobility models start with their nodes.
}

Losses::~Losses()
{
    delete m_impl;
    Simulator::Destroy();
}

void
Losses::Advance(long long nowNs)
{
    m_impl->clock.Run(nowNs);
}

double
Losses::GainDb(int src, int dst)
{
    return m_impl->model->CalcRxPower(0, m_impl->places[src], m_impl->places[dst]);
}

} // namespace gradwave::fading
