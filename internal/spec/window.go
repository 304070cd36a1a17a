package spec

// Window is a weekly span of time in which disruptive work may start.
type Window struct{}
