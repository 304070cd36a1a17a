package step

// Cause is why a guest is stopped or started, in the word that its hooks get.
type Cause string

// The causes.
const (
	ForCreate   Cause = "create"
	ForRebuild  Cause = "rebuild"
	ForRecreate Cause = "recreate"
	ForRollback Cause = "rollback"
	ForRestart  Cause = "restart"
	ForStop     Cause = "stop"
	ForDelete   Cause = "delete"
	ForScaleIn  Cause = "scale-in"
	ForDrain    Cause = "drain"
	// ForResume follows a stop that was called off, or a start that came much later.
	ForResume Cause = "resume"
)
