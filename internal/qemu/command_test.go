package qemu

import "testing"

func TestCPU(t *testing.T) {
	withAES := Spec{CPU: "qemu64", CPUFlags: []string{"+aes"}}
	for _, test := range []struct {
		spec        Spec
		accelerator Accelerator
		want        string
	}{
		{withAES, TCG, "qemu64,+pclmulqdq,+aes"},
		{withAES, KVM, "qemu64,enforce,+aes"},
		{Spec{CPU: "kvm64"}, TCG, "kvm64"},
		{Spec{CPU: "host"}, TCG, "max"},
		{Spec{CPU: "host"}, KVM, "host"},
	} {
		if got := test.spec.cpu(test.accelerator); got != test.want {
			t.Errorf("%s under %s: got %s, want %s", test.spec.CPU, test.accelerator, got, test.want)
		}
	}
}
