// Adds a network's score as a column, on all cores. Run rdataframe.py first, in the same folder.
#include <ROOT/RDataFrame.hxx>
#include <vector>

R__ADD_INCLUDE_PATH(.)
#include "higgs.hpp"

void rdataframe() {
    ROOT::EnableImplicitMT();
    ROOT::RDataFrame events("events", "events.root");

    // A slot is used by one thread at a time, so each gets a Session. They all share the weights.
    std::vector<higgs::Session> sessions(events.GetNSlots());
    const auto score = [&](unsigned slot, float jj, float jjj, float lv, float jlv, float bb, float wbb, float wwbb) {
        const float x[higgs::Session::in_x_size] = {jj, jjj, lv, jlv, bb, wbb, wwbb};
        float y;
        sessions[slot].infer(x, 1, &y);
        return y;
    };
    auto scored = events.DefineSlot("score", score, {"m_jj", "m_jjj", "m_lv", "m_jlv", "m_bb", "m_wbb", "m_wwbb"});

    auto selected = scored.Filter([](float y) { return y > 0.5f; }, {"score"}).Count();
    scored.Snapshot("events", "scored.root");
    printf("%llu events have a score above 0.5; all are in scored.root\n", *selected);
}
