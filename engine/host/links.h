// What has been sent and measured on each directed link.
#pragma once

#include "cell.h"
#include "draws.h"

#include <array>
#include <functional>
#include <unordered_map>
#include <utility>
#include <vector>

namespace gradwave
{

struct Link
{
    enum Sum
    {
        ATTEMPTS,
        FAILURES,
        DELIVERED_BYTES,
        AIR_NS, // Of the packets that got through.
        RATES,
        RATE_BPS,
        SNRS,
        SNR_DB,
        SUMS
    };

    using Sums = std::array<double, SUMS>;

    struct Reading
    {
        int64_t timeNs = -1;
        double snrDb = 0;
        double rateBps = 0;
    };

    int src;
    int dst;
    Sums total{};
    Sums atLastRead{};
    bool everUsed = false;
    bool latelyUsed = false;
    Reading atReceiver; // Of the last data that it decoded.
    Reading atSender;   // Of the last acknowledgement, with the rate of the data.
};

class Links
{
  public:
    Link& Between(int src, int dst)
    {
        return m_links.try_emplace(Key(src, dst), Link{src, dst}).first->second;
    }

    const Link* Find(int src, int dst) const
    {
        const auto found = m_links.find(Key(src, dst));
        return found == m_links.end() ? nullptr : &found->second;
    }

    // The link's totals, to add to.
    Link::Sums& Use(Link& link)
    {
        if (!std::exchange(link.latelyUsed, true))
        {
            m_latelyUsed.push_back(&link);
            if (!std::exchange(link.everUsed, true))
            {
                m_everUsed.push_back(&link);
            }
        }
        return link.total;
    }

    std::vector<LinkUse> ReadUse(bool ever)
    {
        std::vector<LinkUse> uses;
        std::vector<Link*> links = ever ? m_everUsed : std::exchange(m_latelyUsed, {});
        std::ranges::sort(links, {}, [](const Link* link) { return Key(link->src, link->dst); });
        for (Link* link : links)
        {
            Link::Sums sums = link->total;
            if (!ever)
            {
                std::ranges::transform(link->total, link->atLastRead, sums.begin(), std::minus());
                link->atLastRead = link->total;
                link->latelyUsed = false;
            }
            uses.push_back({.src = link->src,
                            .dst = link->dst,
                            .attempts = std::llround(sums[Link::ATTEMPTS]),
                            .failures = std::llround(sums[Link::FAILURES]),
                            .snrDb = sums[Link::SNRS] ? sums[Link::SNR_DB] / sums[Link::SNRS] : NAN,
                            .rateBps = sums[Link::RATES] ? sums[Link::RATE_BPS] / sums[Link::RATES] : NAN,
                            .deliveredBytes = std::llround(sums[Link::DELIVERED_BYTES]),
                            .airNs = std::llround(sums[Link::AIR_NS])});
        }
        return uses;
    }

  private:
    static int64_t Key(int src, int dst)
    {
        return (int64_t{src} << 32) + dst;
    }

    std::unordered_map<int64_t, Link> m_links;
    std::vector<Link*> m_everUsed;
    std::vector<Link*> m_latelyUsed;
};

} // namespace gradwave
