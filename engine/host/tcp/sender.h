// The sending end of an open connection: which segments to send, and when.
//
// Call Transmit after each of the other calls that change it. Nagle's algorithm is off, as under gRPC and gloo, and
// the receiver's window never limits it, since Linux grows that ahead of need.
#pragma once

#include "cubic.h"
#include "round_trip.h"
#include "scoreboard.h"

#include <vector>

namespace gradwave::tcp
{

class Sender
{
  public:
    // The host's queues hold the pacing rate's bytes for a second over two to this power.
    static constexpr int WIFI_PACING_SHIFT = 7;
    static constexpr int WIRED_PACING_SHIFT = 10;
    // In slow start, the pacing rate is the window's rate times this (tcp_pacing_ss_ratio).
    static constexpr double SLOW_START_GAIN = 2;
    static constexpr int64_t LARGEST_BUFFER_BYTES = 4 << 20;
    // Fifteen timeouts from the shortest (tcp_retries2).
    static constexpr int64_t PATIENCE_NS = 924'600 * MS;

    enum class Alarm
    {
        PROBE,      // The tail may be lost (RFC 8985).
        REORDERING, // Segments in doubt now count as lost.
        TIMEOUT,
        GIVE_UP
    };

    Sender(int segmentBytes, int pacingShift, double slowStartGain = SLOW_START_GAIN);

    // The handshake took this long.
    void Open(int64_t roundTripNs, int64_t nowNs);
    // How many segments the socket would take now. A writer that filled it sleeps until a third is free.
    int64_t Room() const;
    void Write(int64_t segments, int64_t nowNs);
    void Acknowledge(const Ack& ack, int64_t nowNs);
    // So many segments have left the host's queues and its MAC. Returns whether Transmit was waiting for that.
    bool Release(int64_t segments);
    // Call it at DeadlineNs().
    Alarm Expire(int64_t nowNs);
    // Appends what it sends now.
    void Transmit(std::vector<Segments>& out, int64_t nowNs);

    int64_t DeadlineNs() const
    {
        return m_deadlineNs;
    }

    int64_t Acked() const
    {
        return m_board.Acked();
    }

    // Whether the oldest segment without an ACK is still in the host. There must be one.
    bool HoldsOldest() const
    {
        return m_board.IsInHost(m_board.Acked());
    }

    // The most segments that go down the stack as one buffer now.
    int64_t BatchSegments() const
    {
        return std::min(m_batchSegments, std::max<int64_t>(1, m_window.size / 2));
    }

    const Window& CongestionWindow() const
    {
        return m_window;
    }

  private:
    enum class State
    {
        OPEN,
        RECOVERY,
        LOSS // After a timeout.
    };

    void Measure(const Scoreboard::News& news, const Ack& ack, bool advanced, int64_t nowNs);
    void JudgeProbe(const Ack& ack, bool isRepeat);
    void Recover(const Scoreboard::News& news, const Ack& ack, bool advanced, int64_t nowNs);
    void RecoverFromTimeout(const Scoreboard::News& news, const Ack& ack, bool advanced);
    void DetectLosses(int64_t nowNs);
    void LowerThreshold();
    void EnterRecovery();
    void EnterLoss(int64_t nowNs);
    void ReduceInProportion(int64_t delivered, bool safe);
    bool WasSpurious(const Ack& ack) const;
    void Undo();
    void KeepThreshold();
    void UpdateRates();
    void Probe(std::vector<Segments>& out, int64_t nowNs);
    void Repair(std::vector<Segments>& out, int64_t nowNs);
    void SendAgain(Segments segments, bool probe, std::vector<Segments>& out, int64_t nowNs);
    int64_t SendNew(int64_t room, int batches, std::vector<Segments>& out, int64_t nowNs);
    bool IsThrottled(int64_t batch, int64_t pending, int factor);
    void NoteUse(bool filled, int64_t nowNs);
    bool IsWindowLimited() const;
    void Arm(Alarm alarm, int64_t deadlineNs);
    void ArmProbe(int64_t timeoutNs, int64_t nowNs);
    void ResumeTimeout(int64_t nowNs);

    int m_segmentBytes;
    double m_queueNs; // How long the host's queues may take at the pacing rate.
    double m_slowStartGain;
    Scoreboard m_board;
    RoundTrip m_trip;
    Cubic m_cubic;
    Window m_window;
    State m_state = State::OPEN;
    Alarm m_alarm = Alarm::TIMEOUT;
    int64_t m_deadlineNs = NEVER;

    int64_t m_written = 0;
    int64_t m_bufferSegments = 0;
    int64_t m_bufferedFor = 0; // The largest window so far.
    bool m_writerSleeps = false;

    double m_pacingBytesPerNs = 0;
    int64_t m_batchSegments = 0;  // The most that go down the stack as one buffer.
    int64_t m_lastBatchFirst = 0; // The first segment of the latest.
    bool m_throttled = false;
    int64_t m_lastSentNs = 0;

    // How much of the window the last round trip used (RFC 2861).
    bool m_filledWindow = false;
    int64_t m_mostOutstanding = 0;
    int64_t m_useEnd = 0;
    int64_t m_usedSinceFilled = 0;
    int64_t m_filledNs = 0;

    int64_t m_recoveryEnd = 0;
    int64_t m_deliveredInRecovery = 0;
    int64_t m_sentInRecovery = 0;
    int64_t m_stalledSinceNs = NEVER; // The first timeout since the last progress.
    bool m_owesOldest = false;        // A timeout sends the oldest segment, whatever else holds.
    bool m_owesProbe = false;
    int64_t m_probeEnd = 0; // Of the segments sent by the time of a probe that is still unanswered.
    bool m_probeWasCopy = false;
    bool m_testsTimeout = false; // New segments are to show whether the timeout was spurious (F-RTO, RFC 5682).
    bool m_prefersNew = false;

    // What it takes to undo a reduction that proves needless.
    bool m_mayUndo = false;
    Window m_before;
    int64_t m_undoFirst = 0;
    int64_t m_copiesInDoubt = 0; // Sent since the reduction, and not reported as duplicates.
    int64_t m_firstCopyNs = NEVER;
};

} // namespace gradwave::tcp
