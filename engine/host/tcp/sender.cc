#include "sender.h"

#include <bit>

namespace gradwave::tcp
{
namespace
{

// Linux charges a socket for the memory of a packet: its payload, and about this much for its buffer and headers.
constexpr int BUFFER_OVERHEAD_BYTES = 896;
constexpr int DUPLICATE_THRESHOLD = 3;
constexpr int64_t TIMER_SLACK_NS = 2 * MS;

} // namespace

Sender::Sender(int segmentBytes, int pacingShift, double slowStartGain)
    : m_segmentBytes(segmentBytes),
      m_queueNs(1e9 / (1 << pacingShift)),
      m_slowStartGain(slowStartGain)
{
}

void
Sender::Open(int64_t roundTripNs, int64_t nowNs)
{
    m_trip.Sample(roundTripNs, 0, 0);
    m_board.ObserveTrip(roundTripNs);
    m_cubic.Reset(0, nowNs);
    m_lastSentNs = m_filledNs = nowNs;
    UpdateRates();
}

int64_t
Sender::Room() const
{
    const int64_t held = m_written - m_board.Acked();
    const int64_t room = m_bufferSegments - held;
    return m_writerSleeps && room < held / 2 ? 0 : room;
}

// After idling, the window halves for each timeout's length (tcp_cwnd_restart).
void
Sender::Write(int64_t segments, int64_t nowNs)
{
    if (int64_t idleNs = nowNs - m_lastSentNs; m_board.Outstanding() == 0 && idleNs > m_trip.TimeoutNs())
    {
        KeepThreshold();
        const int64_t least = std::min(Window::INITIAL, m_window.size);
        while ((idleNs -= m_trip.TimeoutNs()) > 0 && m_window.size > least)
        {
            m_window.size = std::max(least, m_window.size / 2);
        }
        m_filledNs = nowNs;
        m_usedSinceFilled = 0;
    }
    m_written += segments;
    m_writerSleeps = m_written - m_board.Acked() >= m_bufferSegments;
}

bool
Sender::Release(int64_t segments)
{
    m_board.Release(segments);
    return std::exchange(m_throttled, false);
}

// tcp_ack.
void
Sender::Acknowledge(const Ack& ack, int64_t nowNs)
{
    const bool advanced = ack.next > m_board.Acked();
    const int64_t inFlight = m_board.InFlight();
    const Scoreboard::News news = m_board.Acknowledge(ack, nowNs);
    m_stalledSinceNs = advanced ? NEVER : m_stalledSinceNs;
    m_prefersNew = false;
    Measure(news, ack, advanced, nowNs);
    if (m_probeEnd)
    {
        JudgeProbe(ack, !advanced && !news.selected);
    }
    if (m_state != State::OPEN || m_board.Selected() || m_board.Resent() || ack.duplicate.Count())
    {
        Recover(news, ack, advanced, nowNs);
    }
    if (m_board.Outstanding() == 0)
    {
        m_deadlineNs = NEVER;
    }
    else if (advanced && !(m_alarm == Alarm::REORDERING && m_board.Selected()))
    {
        ArmProbe(nowNs + m_trip.TimeoutNs(), nowNs);
    }
    if (m_state == State::RECOVERY)
    {
        ReduceInProportion(news.delivered, advanced && m_board.InFlight() >= inFlight - news.delivered);
    }
    else if (advanced && IsWindowLimited())
    {
        m_cubic.Grow(m_window, news.delivered, nowNs);
    }
    UpdateRates();
}

// The timer goes by the oldest segment that an ACK covers, and congestion control by the newest (tcp_ack_update_rtt).
void
Sender::Measure(const Scoreboard::News& news, const Ack& ack, bool advanced, int64_t nowNs)
{
    const bool timed = news.firstSentNs != NEVER;
    if (timed || advanced)
    {
        const int64_t tripNs = nowNs - (timed ? news.lastSentNs : ack.echoNs);
        m_board.ObserveTrip(tripNs);
        m_trip.Sample(timed ? nowNs - news.firstSentNs : tripNs, m_board.Acked(), m_board.Sent());
        m_cubic.Observe(m_window, {tripNs, m_board.Acked(), m_board.Sent(), m_pacingBytesPerNs}, nowNs);
    }
}

// A probe that was no duplicate has repaired a loss, which costs what any loss does (tcp_process_tlp_ack).
void
Sender::JudgeProbe(const Ack& ack, bool isRepeat)
{
    if (ack.next < m_probeEnd)
    {
        return;
    }
    if (!m_probeWasCopy || ack.duplicate.end == m_probeEnd || (isRepeat && ack.next == m_probeEnd))
    {
        m_probeEnd = 0;
    }
    else if (ack.next > m_probeEnd)
    {
        LowerThreshold();
        m_mayUndo = false;
        m_window.size = m_window.threshold;
    }
}

// tcp_fastretrans_alert.
void
Sender::Recover(const Scoreboard::News& news, const Ack& ack, bool advanced, int64_t nowNs)
{
    bool allDuplicates = false;
    if (m_mayUndo && m_copiesInDoubt > 0 && ack.duplicate.end > m_undoFirst)
    {
        m_copiesInDoubt = std::max<int64_t>(0, m_copiesInDoubt - ack.duplicate.Count());
        allDuplicates = m_copiesInDoubt == 0;
    }
    if (m_state == State::LOSS)
    {
        RecoverFromTimeout(news, ack, advanced);
    }
    else if (m_state == State::RECOVERY && m_board.Acked() >= m_recoveryEnd)
    {
        m_state = State::OPEN;
        m_window.size = m_window.threshold;
        m_filledNs = nowNs;
        allDuplicates |= WasSpurious(ack);
    }
    if (m_mayUndo && allDuplicates)
    {
        Undo();
    }
    if (m_board.HasAdvanced())
    {
        DetectLosses(nowNs);
    }
}

// tcp_process_loss.
void
Sender::RecoverFromTimeout(const Scoreboard::News& news, const Ack& ack, bool advanced)
{
    if ((advanced && WasSpurious(ack)) || (m_testsTimeout && news.lowestOriginal < m_recoveryEnd))
    {
        m_board.ForgetLosses();
        m_stalledSinceNs = NEVER;
        Undo();
    }
    else if (m_board.Acked() >= m_recoveryEnd)
    {
        m_state = State::OPEN;
    }
    else if (m_testsTimeout && m_board.Sent() > m_recoveryEnd)
    {
        m_testsTimeout = advanced && !news.selected;
    }
    else if (m_testsTimeout && advanced)
    {
        m_prefersNew = m_testsTimeout = m_written > m_board.Sent();
    }
}

// Nothing here reorders packets, so the allowance for that is never widened (tcp_rack_reo_wnd).
void
Sender::DetectLosses(int64_t nowNs)
{
    const bool sure = m_state != State::OPEN || m_board.Selected() >= DUPLICATE_THRESHOLD;
    const int64_t allowanceNs = sure ? 0 : std::min(m_board.LeastTripNs() / 4, m_trip.SmoothedNs() / 8);
    const int64_t resent = m_board.Resent();
    if (const int64_t waitNs = m_board.DetectLosses(allowanceNs, nowNs))
    {
        Arm(Alarm::REORDERING, nowNs + waitNs + TIMER_SLACK_NS);
    }
    if (m_state == State::OPEN ? m_board.Lost() > 0 : m_state == State::LOSS && m_board.Resent() < resent)
    {
        EnterRecovery();
    }
}

void
Sender::LowerThreshold()
{
    m_before = m_window;
    m_before.threshold = std::max(m_window.threshold, m_window.size * 3 / 4);
    m_mayUndo = true;
    m_undoFirst = m_board.Acked();
    m_copiesInDoubt = m_board.Resent() + (std::exchange(m_probeEnd, 0) && m_probeWasCopy);
    m_firstCopyNs = m_board.Resent() ? m_firstCopyNs : NEVER;
    m_window.threshold = m_cubic.Reduce(m_window.size);
    m_window.credit = 0;
}

void
Sender::EnterRecovery()
{
    LowerThreshold();
    m_state = State::RECOVERY;
    m_recoveryEnd = m_board.Sent();
    m_deliveredInRecovery = m_sentInRecovery = 0;
}

// tcp_enter_loss.
void
Sender::EnterLoss(int64_t nowNs)
{
    const bool again = m_stalledSinceNs != NEVER;
    m_board.LoseOverdue(nowNs);
    if (m_state == State::OPEN || (m_state == State::LOSS && !again))
    {
        LowerThreshold();
    }
    m_testsTimeout = m_state == State::OPEN || again;
    m_state = State::LOSS;
    m_window.size = m_board.InFlight() + 1;
    m_window.credit = m_probeEnd = 0;
    m_cubic.Reset(m_board.Sent(), nowNs);
    m_recoveryEnd = m_board.Sent();
    m_stalledSinceNs = std::min(m_stalledSinceNs, nowNs);
    m_filledNs = nowNs;
    m_owesOldest = true;
    m_prefersNew = false;
}

// Proportional rate reduction (RFC 6937; tcp_cwnd_reduction). A `safe` ACK made progress and showed no new loss.
void
Sender::ReduceInProportion(int64_t delivered, bool safe)
{
    if (delivered == 0)
    {
        return;
    }
    m_deliveredInRecovery += delivered;
    const int64_t room = m_window.threshold - m_board.InFlight();
    const int64_t share = (m_window.threshold * m_deliveredInRecovery + m_before.size - 1) / m_before.size;
    const int64_t allowed = room < 0
                                ? share - m_sentInRecovery
                                : std::min(room, std::max(m_deliveredInRecovery - m_sentInRecovery, delivered) + safe);
    m_window.size = std::max<int64_t>(1, m_board.InFlight() + std::max<int64_t>(allowed, m_sentInRecovery == 0));
}

// The ACK answers a segment from before the first copy, so that segment was only late (RFC 3522).
bool
Sender::WasSpurious(const Ack& ack) const
{
    return m_mayUndo && ack.echoNs < m_firstCopyNs;
}

void
Sender::Undo()
{
    if (std::exchange(m_mayUndo, false))
    {
        m_window.size = std::max(m_window.size, m_before.size);
        m_window.threshold = std::max(m_window.threshold, m_before.threshold);
    }
    m_state = State::OPEN;
}

// Before the window shrinks for want of use, slow start is allowed to regain most of it (tcp_current_ssthresh).
void
Sender::KeepThreshold()
{
    m_window.threshold = std::max(m_window.threshold, m_window.size * 3 / 4);
}

// tcp_update_pacing_rate, tcp_tso_autosize and tcp_sndbuf_expand. Nothing is paced: the rate only sizes things.
void
Sender::UpdateRates()
{
    const double gain = m_window.size < m_window.threshold / 2 ? m_slowStartGain : 1.2;
    m_pacingBytesPerNs = gain * m_segmentBytes * std::max(m_window.size, m_board.Outstanding()) / m_trip.SmoothedNs();
    const int64_t nearnessBytes = LONGEST_BATCH_BYTES >> std::min<int64_t>(m_board.LeastTripNs() / 512'000, 32);
    const double batchBytes = std::min<double>(m_pacingBytesPerNs * m_queueNs + nearnessBytes, LONGEST_BATCH_BYTES);
    m_batchSegments = std::max(2, static_cast<int>(batchBytes) / m_segmentBytes);
    if (m_window.size > m_bufferedFor)
    {
        m_bufferedFor = m_window.size;
        const int64_t perSegmentBytes = std::bit_ceil(m_segmentBytes + 640u) + 256;
        m_bufferSegments = std::min(2 * m_bufferedFor * perSegmentBytes, LARGEST_BUFFER_BYTES) / m_segmentBytes;
    }
}

Sender::Alarm
Sender::Expire(int64_t nowNs)
{
    const Alarm alarm = m_alarm;
    if (alarm == Alarm::TIMEOUT)
    {
        if (nowNs - std::min(m_stalledSinceNs, nowNs) >= PATIENCE_NS)
        {
            m_deadlineNs = NEVER;
            return Alarm::GIVE_UP;
        }
        EnterLoss(nowNs);
        m_trip.BackOff();
        Arm(Alarm::TIMEOUT, nowNs + m_trip.TimeoutNs());
        return alarm;
    }
    ResumeTimeout(nowNs);
    if (alarm == Alarm::PROBE)
    {
        m_owesProbe = !m_probeEnd;
    }
    else
    {
        const State before = m_state;
        DetectLosses(nowNs);
        ReduceInProportion(m_state != before, false);
    }
    return alarm;
}

void
Sender::Transmit(std::vector<Segments>& out, int64_t nowNs)
{
    if (std::exchange(m_owesProbe, false))
    {
        return Probe(out, nowNs);
    }
    if (m_board.Lost() > m_board.Resent() && !m_prefersNew)
    {
        Repair(out, nowNs);
    }
    const bool wasEmpty = m_board.Outstanding() == 0;
    const int64_t sent = SendNew(m_window.size - m_board.InFlight(), INT32_MAX, out, nowNs);
    if (const bool filled = m_board.InFlight() >= m_window.size; sent || filled)
    {
        NoteUse(filled, nowNs);
    }
    if (sent && (wasEmpty || (m_state == State::OPEN && m_alarm != Alarm::REORDERING)))
    {
        const int64_t timeoutNs = m_board.OldestSentNs() + m_trip.TimeoutNs();
        ArmProbe(timeoutNs > nowNs ? timeoutNs : NEVER, nowNs);
    }
}

// A new segment if there is one, and otherwise the last again (tcp_send_loss_probe).
void
Sender::Probe(std::vector<Segments>& out, int64_t nowNs)
{
    const int64_t sent = m_board.Sent();
    m_probeWasCopy = m_written == sent;
    if (m_probeWasCopy ? m_board.IsInHost(sent - 1)
                       : !SendNew(std::max<int64_t>(1, m_window.size - m_board.InFlight()), 1, out, nowNs))
    {
        return;
    }
    if (m_probeWasCopy)
    {
        SendAgain({sent - 1, sent}, true, out, nowNs);
    }
    m_probeEnd = m_board.Sent();
    Arm(Alarm::TIMEOUT, nowNs + m_trip.TimeoutNs());
}

// tcp_xmit_retransmit_queue.
void
Sender::Repair(std::vector<Segments>& out, int64_t nowNs)
{
    for (Segments lost = m_board.NextLost(); lost.Count(); lost = m_board.NextLost())
    {
        const bool owed = std::exchange(m_owesOldest, false);
        const int64_t count = std::min({lost.Count(), m_window.size - m_board.InFlight(), m_batchSegments});
        if (count <= 0 || (!owed && IsThrottled(count, 0, 2)))
        {
            return;
        }
        if (m_board.IsInHost(lost.first)) // skb_still_in_host_queue.
        {
            m_throttled = true;
            return;
        }
        SendAgain({lost.first, lost.first + count}, false, out, nowNs);
        m_firstCopyNs = std::min(m_firstCopyNs, nowNs);
        m_copiesInDoubt += count;
        m_sentInRecovery += count;
        if (lost.first == m_board.Acked() && m_alarm != Alarm::REORDERING)
        {
            Arm(Alarm::TIMEOUT, nowNs + m_trip.TimeoutNs());
        }
    }
}

void
Sender::SendAgain(Segments segments, bool probe, std::vector<Segments>& out, int64_t nowNs)
{
    m_board.SendAgain(segments, probe, nowNs);
    m_lastSentNs = nowNs;
    out.push_back(segments);
}

// At most so many batches, as one run. Returns how many segments (tcp_write_xmit).
int64_t
Sender::SendNew(int64_t room, int batches, std::vector<Segments>& out, int64_t nowNs)
{
    const int64_t most = std::min(room, m_written - m_board.Sent());
    const int64_t largest = BatchSegments();
    int64_t count = 0;
    for (; count < most && batches > 0; --batches)
    {
        const int64_t batch = std::min(largest, most - count);
        if (IsThrottled(batch, count, 1))
        {
            break;
        }
        m_lastBatchFirst = m_board.Sent() + count;
        count += batch;
    }
    if (count > 0)
    {
        if (m_board.InFlight() == 0)
        {
            m_cubic.Resume(nowNs - m_lastSentNs, nowNs);
        }
        out.push_back(m_board.SendNew(count, nowNs));
        m_sentInRecovery += count;
        m_lastSentNs = nowNs;
    }
    return count;
}

// Small queues: whether the host holds enough already, with `pending` segments more (tcp_small_queue_check).
bool
Sender::IsThrottled(int64_t batch, int64_t pending, int factor)
{
    const int64_t batchBytes = batch * m_segmentBytes + BUFFER_OVERHEAD_BYTES;
    const double limitBytes = factor * std::max<double>(2 * batchBytes, m_pacingBytesPerNs * m_queueNs);
    const int64_t heldBytes = (m_board.InHost() + pending) * (m_segmentBytes + BUFFER_OVERHEAD_BYTES);
    const bool throttled = heldBytes > limitBytes && m_board.Acked() < m_lastBatchFirst;
    m_throttled |= throttled;
    return throttled;
}

// A window that goes unused for a timeout's length decays towards what was used (tcp_cwnd_validate).
void
Sender::NoteUse(bool filled, int64_t nowNs)
{
    const int64_t outstanding = m_board.Outstanding();
    if (m_board.Acked() >= m_useEnd || filled || (!m_filledWindow && outstanding > m_mostOutstanding))
    {
        m_filledWindow = filled;
        m_mostOutstanding = outstanding;
        m_useEnd = m_board.Sent();
    }
    if (IsWindowLimited())
    {
        m_usedSinceFilled = 0;
        m_filledNs = nowNs;
        return;
    }
    m_usedSinceFilled = std::max(m_usedSinceFilled, outstanding);
    if (nowNs - m_filledNs < m_trip.TimeoutNs())
    {
        return;
    }
    m_filledNs = nowNs;
    if (m_state == State::OPEN && !m_writerSleeps)
    {
        if (const int64_t used = std::max(m_usedSinceFilled, Window::INITIAL); used < m_window.size)
        {
            KeepThreshold();
            m_window.size = (m_window.size + used) / 2;
        }
        m_usedSinceFilled = 0;
    }
}

bool
Sender::IsWindowLimited() const
{
    return m_filledWindow || (m_window.InSlowStart() && m_window.size < 2 * m_mostOutstanding);
}

void
Sender::Arm(Alarm alarm, int64_t deadlineNs)
{
    m_alarm = alarm;
    m_deadlineNs = deadlineNs;
}

// A probe, no later than the timeout would be, or else that timeout (tcp_schedule_loss_probe).
void
Sender::ArmProbe(int64_t timeoutNs, int64_t nowNs)
{
    if (m_state != State::OPEN || m_board.Selected())
    {
        return Arm(Alarm::TIMEOUT, timeoutNs != NEVER ? timeoutNs : m_deadlineNs);
    }
    // A lone segment may be waiting for a delayed ACK.
    const int64_t slackNs = m_board.Outstanding() == 1 ? RoundTrip::LEAST_MARGIN_NS : TIMER_SLACK_NS;
    Arm(Alarm::PROBE, std::min(timeoutNs, nowNs + 2 * m_trip.SmoothedNs() + slackNs));
}

// The timeout runs from when the oldest segment was sent, and lasts at least a tick (tcp_rearm_rto).
void
Sender::ResumeTimeout(int64_t nowNs)
{
    Arm(Alarm::TIMEOUT, std::max(nowNs + MS, m_board.OldestSentNs() + m_trip.TimeoutNs()));
}

} // namespace gradwave::tcp
