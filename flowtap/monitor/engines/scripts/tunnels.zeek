##! Look into no encapsulation by which a project could leave its own tag.
##!
##! Zeek gives a tunnel's inner packet the VLAN of the inner frame, which the sender
##! chooses. The other framings could hide fragments from the daemon.

redef Tunnel::max_depth = 0;

redef Analyzer::disabled_analyzers += {
	PacketAnalyzer::ANALYZER_AYIYA,
	PacketAnalyzer::ANALYZER_GENEVE,
	PacketAnalyzer::ANALYZER_GTPV1,
	PacketAnalyzer::ANALYZER_TEREDO,
	PacketAnalyzer::ANALYZER_VXLAN,
	PacketAnalyzer::ANALYZER_MPLS,
	PacketAnalyzer::ANALYZER_PBB,
	PacketAnalyzer::ANALYZER_PPPOE,
	PacketAnalyzer::ANALYZER_SNAP,
	PacketAnalyzer::ANALYZER_VNTAG,
};

# IP in IP, and GRE. As plain IP protocols they still get their line in conn.log.
event zeek_init() &priority=10
	{
	for ( protocol in set(4, 41, 47) )
		PacketAnalyzer::register_packet_analyzer(PacketAnalyzer::ANALYZER_IP, protocol,
		    PacketAnalyzer::ANALYZER_UNKNOWN_IP_TRANSPORT);
	}
