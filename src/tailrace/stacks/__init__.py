"""How a job becomes a Lambda function in a CloudFormation stack, and how that is deployed and removed.

`packaging` makes the zip, `templates` has the parts of the template, `spelling` checks the flags that go into it,
`roles` checks a role that the user brings, and `stack` applies the template:

    code = zipped(package_source() | libraries(*CLIENT_LIBRARIES))
    key = f"{prefix}{object_key(code)}"
    resources = {
        "Logs": log_group(name),
        "Role": role(["lambda"], [*statements, logs_statement()]),
        "Function": function(name, HANDLER, bucket.name, key, arn_of("Role"), variables, timeout=900, memory=512),
        "Schedule": schedule("rate(1 minute)", "function"),
        "SchedulePermission": schedule_permission(),
        "ErrorsAlarm": Alarm("Errors", "Errors", "The function fails.").resource(name, topic),
    }
    stack = Stack(access.client("cloudformation", f"stack {name}", runtime), name, runtime)
    stack.require_ours(description)
    stack.deploy(template(description, resources), {}, Code(bucket, key, code))
    stack.delete()
"""
