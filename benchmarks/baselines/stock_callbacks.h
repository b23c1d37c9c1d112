// Lets stock.py hand Python functions to ns-3.
namespace stock
{
using namespace ns3;

void
Later(double delayS, void (*function)(int), int worker)
{
    Simulator::Schedule(Seconds(delayS), function, worker);
}

void
OnReceive(Ptr<NetDevice> device, bool (*function)(Ptr<NetDevice>, Ptr<const Packet>, uint16_t, const Address&))
{
    device->SetReceiveCallback(MakeCallback(function));
}

} // namespace stock
