##! What an operator's script calls to end a connection.

@ifndef ( FlowTap::drop )

module FlowTap;

export {
	## Makes every frame wait for Zeek, so that :zeek:see:`FlowTap::drop` always
	## stops the frame that caused it. Otherwise frames that only connection rules
	## govern go on at once, and a drop resets their connection a moment later.
	const hold_everything = F &redef;

	## Drops what the gate holds of a connection and all that follows, resets both
	## ends, and raises an alert. Without a gate it raises a notice.
	##
	## c: The connection.
	##
	## reason: The alert's detail, which the contract's project can read.
	global drop: function(c: connection, reason: string);

	## Called for each :zeek:see:`FlowTap::drop`.
	global dropping: hook(c: connection, reason: string);
}

function drop(c: connection, reason: string)
	{
	hook dropping(c, reason);
	}

module GLOBAL;

@endif
