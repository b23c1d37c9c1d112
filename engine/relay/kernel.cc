// Netfilter's queue keeps a packet charged to its socket, so that TCP's small queues act as they do over a real driver.
// A TUN device would free it at once.
#include "kernel.h"

#include <stdexcept>

#if __has_include(<linux/netfilter/nfnetlink_queue.h>)

#include <arpa/inet.h>
#include <array>
#include <cstring>
#include <linux/netfilter.h>
#include <linux/netfilter/nfnetlink_queue.h>
#include <linux/netlink.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <system_error>
#include <unistd.h>

namespace gradwave
{
namespace
{

void
Check(int64_t result, const char* what)
{
    if (result < 0)
    {
        throw std::system_error(errno, std::generic_category(), what);
    }
}

// A request to one queue, with one attribute.
template <class Value> struct alignas(NLMSG_ALIGNTO) Request
{
    Request(int type, int queue, uint16_t attributeType, Value content, uint16_t flags = 0)
        : header{sizeof(Request), uint16_t(NFNL_SUBSYS_QUEUE << 8 | type), uint16_t(NLM_F_REQUEST | flags), 0, 0},
          family{AF_UNSPEC, NFNETLINK_V0, htons(queue)},
          attribute{sizeof(nlattr) + sizeof(Value), attributeType},
          value(content)
    {
    }

    nlmsghdr header;
    nfgenmsg family;
    nlattr attribute;
    Value value;
};

template <class Value>
void
Configure(int socket, int queue, uint16_t attributeType, Value value)
{
    const Request request(NFQNL_MSG_CONFIG, queue, attributeType, value, NLM_F_ACK);
    struct
    {
        nlmsghdr header;
        nlmsgerr error;
    } answer;
    Check(send(socket, &request, sizeof request, 0), "netfilter's queue");
    Check(recv(socket, &answer, sizeof answer, 0), "netfilter's queue");
    errno = -answer.error.error;
    Check(answer.error.error, "netfilter's queue");
}

// From Linux 6.12, a thread with a short slice preempts the others when it wakes. It needs no privilege, and gets no
// greater share. 0 is the default.
void
SetSlice(uint64_t sliceNs)
{
    struct
    {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t runtimeNs, deadlineNs, periodNs;
    } attributes{};
    if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) == 0)
    {
        attributes.runtimeNs = sliceNs;
        syscall(SYS_sched_setattr, 0, &attributes, 0);
    }
}

class Linux final : public Kernel
{
  public:
    Linux(const std::vector<NodeSockets>& nodes, int watched)
        : m_nodes(nodes),
          m_buffer(BATCH * MESSAGE_BYTES)
    {
        m_polled.push_back({watched, POLLIN, 0});
        for (const NodeSockets& node : nodes)
        {
            m_firstPolled.push_back(m_polled.size());
            for (int queue = 0; queue < std::ssize(node.queues); ++queue)
            {
                const int socket = node.queues[queue];
                const nfqnl_msg_config_params whole{htonl(ip::LONGEST_BYTES), NFQNL_COPY_PACKET};
                Configure(socket, queue, NFQA_CFG_CMD, nfqnl_msg_config_cmd{NFQNL_CFG_CMD_BIND, 0, 0});
                Configure(socket, queue, NFQA_CFG_PARAMS, whole);
                Configure(socket, queue, NFQA_CFG_QUEUE_MAXLEN, htonl(INT32_MAX));
                m_polled.push_back({socket, POLLIN, 0});
            }
        }
        for (size_t at = 0; at < BATCH; ++at)
        {
            m_places[at] = {&m_buffer[at * MESSAGE_BYTES], MESSAGE_BYTES};
            m_messages[at].msg_hdr.msg_iov = &m_places[at];
            m_messages[at].msg_hdr.msg_iovlen = 1;
        }
        SetSlice(500'000);
    }

    ~Linux() override
    {
        SetSlice(0);
    }

    std::vector<int> Wait(int64_t timeoutNs) override
    {
        const timespec timeout{timeoutNs / 1'000'000'000, timeoutNs % 1'000'000'000};
        std::vector<int> ready;
        if (ppoll(m_polled.data(), m_polled.size(), &timeout, nullptr) > 0)
        {
            ready.assign(m_polled[0].revents != 0, -1);
            for (int node = 0; node < std::ssize(m_nodes); ++node)
            {
                if (std::ranges::any_of(PolledOf(node), &pollfd::revents))
                {
                    ready.push_back(node);
                }
            }
        }
        return ready;
    }

    bool Take(int node, const Taker& take) override
    {
        const std::span<pollfd> polled = PolledOf(node);
        if (polled.size() == 1)
        {
            return Drain(node, 0, take);
        }
        std::vector<uint64_t> numbers;
        std::vector<ip::Bytes> packets;
        const Taker keep = [&](uint64_t number, ip::View packet) {
            numbers.push_back(number);
            packets.emplace_back(packet.begin(), packet.end());
        };
        // Once all the queues are found empty, nothing that was sent before a packet read here is still in one.
        while (poll(polled.data(), polled.size(), 0) > 0)
        {
            for (int queue = 0; queue < std::ssize(polled); ++queue)
            {
                if (polled[queue].revents && !Drain(node, queue, keep))
                {
                    return false;
                }
            }
        }
        for (const size_t at : ip::SendingOrder(packets))
        {
            take(numbers[at], packets[at]);
        }
        return true;
    }

    // The verdict is to drop, since the receiver gets a copy. The sender is not told.
    void Release(int node, std::span<const uint64_t> numbers) override
    {
        std::vector<Request<nfqnl_msg_verdict_hdr>> verdicts;
        for (size_t at = 0; at < numbers.size(); ++at)
        {
            const uint32_t queue = numbers[at] >> 32;
            const nfqnl_msg_verdict_hdr verdict{htonl(NF_DROP), static_cast<uint32_t>(numbers[at])};
            verdicts.emplace_back(NFQNL_MSG_VERDICT, queue, NFQA_VERDICT_HDR, verdict);
            if (at + 1 == numbers.size() || numbers[at + 1] >> 32 != queue)
            {
                const size_t bytes = verdicts.size() * sizeof verdicts[0];
                Check(send(m_nodes[node].queues[queue], verdicts.data(), bytes, 0), "freeing packets");
                verdicts.clear();
            }
        }
    }

    void Deliver(int node, ip::View packet, size_t segmentBytes) override
    {
        // A virtio_net_hdr, whose own header file is not C++, and an Ethernet header. Every node has this address.
        struct
        {
            uint8_t needsChecksum = 0, isTcpBatch = 0;
            uint16_t headerBytes = 0, segmentBytes = 0, checksumStart = 0, checksumOffset = 0;
            uint8_t ethernet[14] = {2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2, 8, 0};
        } front;
        if (segmentBytes)
        {
            front.needsChecksum = front.isTcpBatch = 1;
            front.headerBytes = sizeof front.ethernet + ip::HeaderBytes(packet);
            front.segmentBytes = segmentBytes;
            front.checksumStart = sizeof front.ethernet + ip::IpHeaderBytes(packet);
            front.checksumOffset = ip::TCP_CHECKSUM_AT;
        }
        const iovec parts[] = {{&front, sizeof front}, {const_cast<uint8_t*>(packet.data()), packet.size()}};
        Check(writev(m_nodes[node].link, parts, 2), "delivering a packet");
    }

  private:
    static constexpr int BATCH = 32;
    static constexpr size_t MESSAGE_BYTES = ip::LONGEST_BYTES + 1025;

    std::span<pollfd> PolledOf(int node)
    {
        return {&m_polled[m_firstPolled[node]], m_nodes[node].queues.size()};
    }

    bool Drain(int node, int queue, const Taker& take)
    {
        for (int count = BATCH; count == BATCH;)
        {
            count = recvmmsg(m_nodes[node].queues[queue], m_messages.data(), BATCH, MSG_DONTWAIT, nullptr);
            if (count < 0 && (errno == EAGAIN || errno == ENOBUFS))
            {
                return errno == EAGAIN;
            }
            Check(count, "reading netfilter's queue");
            for (int at = 0; at < count; ++at)
            {
                Parse({&m_buffer[at * MESSAGE_BYTES], m_messages[at].msg_len}, queue, take);
            }
        }
        return true;
    }

    static void Parse(ip::View message, uint64_t queue, const Taker& take)
    {
        nlmsghdr header;
        std::memcpy(&header, message.data(), sizeof header);
        if (header.nlmsg_type != (NFNL_SUBSYS_QUEUE << 8 | NFQNL_MSG_PACKET))
        {
            return; // The answer to a verdict on a packet that the kernel has flushed.
        }
        uint32_t number = 0;
        ip::View packet;
        nlattr attribute;
        for (size_t at = NLMSG_SPACE(sizeof(nfgenmsg)); at < message.size(); at += NLA_ALIGN(attribute.nla_len))
        {
            std::memcpy(&attribute, &message[at], sizeof attribute);
            const ip::View value = message.subspan(at + sizeof attribute, attribute.nla_len - sizeof attribute);
            if (attribute.nla_type == NFQA_PACKET_HDR)
            {
                std::memcpy(&number, value.data(), sizeof number);
            }
            packet = attribute.nla_type == NFQA_PAYLOAD ? value : packet;
        }
        take(queue << 32 | number, packet);
    }

    const std::vector<NodeSockets> m_nodes;
    std::vector<pollfd> m_polled; // What is watched, and then each node's queues.
    std::vector<size_t> m_firstPolled;
    ip::Bytes m_buffer;
    std::array<iovec, BATCH> m_places;
    std::array<mmsghdr, BATCH> m_messages{};
};

} // namespace

std::unique_ptr<Kernel>
OpenKernel(const std::vector<NodeSockets>& nodes, int watched)
{
    return std::make_unique<Linux>(nodes, watched);
}

} // namespace gradwave

#else

std::unique_ptr<gradwave::Kernel>
gradwave::OpenKernel(const std::vector<NodeSockets>&, int)
{
    throw std::runtime_error("the engine was built without Linux's headers; install them, and gradwave again");
}

#endif
