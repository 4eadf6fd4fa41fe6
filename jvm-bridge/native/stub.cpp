// Empty on purpose. Spark gives each session a class loader, and Java lets only one of them load a
// library. So each loads its own copy of this one, which depends on the real one: that is loaded
// once, and all sessions of an executor share its models.
