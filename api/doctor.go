package api

// DoctorReply answers VerbDoctor, which takes no body.
type DoctorReply struct {
	Findings []Finding `json:"findings"`
}

// Finding is the outcome of one check.
type Finding struct {
	// Check is what was looked at: nats, api, certificate, version, token,
	// privileges, pool, agent, storage, firewall or store.
	Check   string  `json:"check"`
	Verdict Verdict `json:"verdict"`
	Message string  `json:"message"`
	// Fix is a command, where one would mend it.
	Fix string `json:"fix,omitempty"`
}

// Verdict says how much a Finding matters.
type Verdict string

// The verdicts.
const (
	VerdictOK      Verdict = "ok"
	VerdictNote    Verdict = "note"    // only some documents would be held up
	VerdictWarning Verdict = "warning" // work will be held up, or soon fail
	VerdictError   Verdict = "error"   // work fails now
)
