package bus_test

import (
	"testing"

	"pve-operator/internal/bus"
	"pve-operator/internal/testkit/fields"
)

func TestNoFieldOfAMessageIsLost(t *testing.T) {
	fields.Keep(t,
		fields.Of[bus.APIError]("APIError"),
		fields.Of[bus.ApplyRequest]("ApplyRequest"),
		fields.Of[bus.ApplyReply]("ApplyReply"),
		fields.Of[bus.PlanReply]("PlanReply"),
		fields.Of[bus.GetRequest]("GetRequest"),
		fields.Of[bus.GetReply]("GetReply"),
		fields.Of[bus.ActionRequest]("ActionRequest"),
		fields.Of[bus.ActionReply]("ActionReply"),
		fields.Of[bus.DumpRequest]("DumpRequest"), fields.Of[bus.ExportRequest]("ExportRequest"),
		fields.Of[bus.DocumentsReply]("DocumentsReply"),
		fields.Of[bus.EventsRequest]("EventsRequest"),
		fields.Of[bus.EventsReply]("EventsReply"),
		fields.Of[bus.Audit]("Audit"),
		fields.Of[bus.CredentialsRequest]("CredentialsRequest"),
		fields.Of[bus.CredentialsReply]("CredentialsReply"),
		fields.Of[bus.SecretRequest]("SecretRequest"),
		fields.Of[bus.SecretReply]("SecretReply"),
		fields.Of[bus.InventoryReply]("InventoryReply"),
		fields.Of[bus.DoctorReply]("DoctorReply"),
		fields.Of[bus.PushRequest]("PushRequest"),
		fields.Of[bus.PushReply]("PushReply"),
		fields.Of[bus.AgentEvent]("AgentEvent"),
		fields.Of[bus.InventoryPage]("InventoryPage"),
		fields.Of[bus.GuestChanges]("GuestChanges"),
		fields.Of[bus.Heartbeat]("Heartbeat"),
		fields.Of[bus.AgentJob]("AgentJob"),
		fields.Of[bus.CancelAgentJobRequest]("CancelAgentJobRequest"),
		fields.Of[bus.AgentJobStatus]("AgentJobStatus"),
		fields.Of[bus.AgentError]("AgentError"),
		fields.Of[bus.AssignRequest]("AssignRequest"),
		fields.Of[bus.StampedVolume]("StampedVolume"),
		fields.Of[bus.Confirmation]("Confirmation"),
		fields.Of[bus.SnippetRequest]("SnippetRequest"),
		fields.Of[bus.SnippetResult]("SnippetResult"),
		fields.Of[bus.PruneSnippetsRequest]("PruneSnippetsRequest"),
		fields.Of[bus.PruneSnippetsResult]("PruneSnippetsResult"),
		fields.Of[bus.FileTarget]("FileTarget"),
		fields.Of[bus.GrantRequest]("GrantRequest"),
		fields.Of[bus.TransferGrant]("TransferGrant"),
	)
}
