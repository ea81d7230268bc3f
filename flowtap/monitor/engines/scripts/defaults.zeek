##! Zeek's usual analysis, logged in the form that the daemon reads.
##!
##! It is loaded before the operator's scripts, which may change what is not needed.

@load base/init-default
@load frameworks/conn_key/vlan_fivetuple

redef LogAscii::use_json = T;
redef Log::flush_interval = 250msec;

# These files only hand records to the daemon, which deletes each once it is read.
redef Log::default_rotation_interval = 1min;

redef Log::rotation_format_func = function(info: Log::RotationFmtInfo): Log::RotationPath
	{
	local stamp = time_to_double(current_time());
	return Log::RotationPath($dir="", $file_basename=fmt("%s@%.6f", info$path, stamp));
	};
