package api

// Subjects that people and scripts use.
const (
	// DesiredSubject takes documents by a plain publish.
	DesiredSubject = "pve.desired"
	// APIPrefix, followed by a Verb, takes requests.
	APIPrefix = "pve.api"
	// StatusSubjects carry a Resource whenever its status changes.
	StatusSubjects = "pve.status.>"
	// AuditSubjects carry an Audit for each request, write and outcome.
	AuditSubjects = "pve.audit.>"
)

// Streams that the orchestrator creates.
const (
	// DesiredStream holds what was published on DesiredSubject until it is judged.
	DesiredStream = "PVE_DESIRED"
	// EventStream holds the agents' recent image events.
	EventStream = "PVE_EVENTS"
	// AuditStream holds AuditSubjects.
	AuditStream = "PVE_AUDIT"
)

// StatusSubject is where changes of one resource's status are published.
func StatusSubject(ref Ref) string { return "pve.status." + ref.Kind.Word() + "." + ref.Name }

// Verb names one request of the API.
type Verb string

// The verbs.
const (
	VerbGet         Verb = "get"
	VerbPlan        Verb = "plan"
	VerbEvents      Verb = "events"
	VerbExport      Verb = "export"
	VerbDoctor      Verb = "doctor"
	VerbApply       Verb = "apply"
	VerbDelete      Verb = "delete"
	VerbRebuild     Verb = "rebuild"
	VerbRollback    Verb = "rollback"
	VerbRestart     Verb = "restart"
	VerbRetry       Verb = "retry"
	VerbAbort       Verb = "abort"
	VerbPause       Verb = "pause"
	VerbResume      Verb = "resume"
	VerbRelease     Verb = "release"
	VerbPromote     Verb = "promote"
	VerbDrain       Verb = "drain"
	VerbUndrain     Verb = "undrain"
	VerbPush        Verb = "push"
	VerbSecret      Verb = "secret"
	VerbInventory   Verb = "inventory"
	VerbDump        Verb = "dump"
	VerbCredentials Verb = "credentials"
)

// The verbs that each role adds to the one before it.
var (
	ReadVerbs  = []Verb{VerbGet, VerbPlan, VerbEvents, VerbExport, VerbDoctor, VerbInventory}
	ApplyVerbs = []Verb{
		VerbApply, VerbDelete, VerbRebuild, VerbRollback, VerbRestart, VerbRetry,
		VerbAbort, VerbPause, VerbResume, VerbRelease, VerbPromote, VerbDrain, VerbUndrain, VerbPush, VerbSecret,
	}
	AdminVerbs = []Verb{VerbDump, VerbCredentials}
)

// Subject returns where the verb's requests go.
func (v Verb) Subject() string { return APIPrefix + "." + string(v) }
